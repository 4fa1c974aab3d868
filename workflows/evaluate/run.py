"""`evaluate`: score next-token prediction."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import fmean

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.artifacts import check_name
from spanwise.tasks.gim.predict import figures, scoring
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.gate import Gate
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.gim.predict.tallies import Scores, summarise
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.evaluate.assignments import assign
from spanwise.workflows.evaluate.config import DEFAULT_GATE, EvaluateConfig
from spanwise.workflows.evaluate.gates import VERBATIM_WARNING, collect_statistics, fit_gate, starting_gate
from spanwise.workflows.evaluate.tables import (
    LM_ABLATIONS,
    LM_MATCH_LENGTHS,
    LM_SCORES,
    LM_SOURCES,
    PREDICTIONS,
    EvaluateSummary,
)
from spanwise.workflows.reading import find_texts, run_name
from spanwise.workflows.sources import caveats, is_gated, resolve_sources, tuning_of

# The tokens in a unit's windows, so that it takes from seconds to a minute.
_UNIT_TOKENS = 131_072
_FEWEST_UNIT_TOKENS = 8192
_TOKENS_A_SECOND = 20_000  # Of exact matching, on one CPU, against one shard.
_MIXED_TOKENS_A_SECOND = 5000


def evaluate(job: Job, config: EvaluateConfig) -> EvaluateSummary:
    """Predict every position with every method, and return the scores."""
    files = find_texts(job, config.texts, config.reading)
    gate_files = find_texts(job, config.fit_gate, config.reading)
    sources = resolve_sources(job.workspace, config, config.llm, stored_gate=not gate_files)
    methods = sources.check(config.methods)
    _check(config, sources)
    if gate_files:
        sources = replace(sources, gate=starting_gate(job.workspace, config))
    variants = sources.variants(
        methods, config.threshold, config.ablate, is_gated(config, config.threshold, sources.gate)
    )
    tuning = tuning_of(config, sources.matcher, config.llm_weight)

    job.start(config.name or run_name(files))
    job.inputs |= sources.versions()
    if sources.index:
        job.host(sources.index, sources.fuzzy_index.manifest.size_in_bytes if sources.fuzzy_index else 0)
    for caveat in caveats(job.workspace, sources, min(config.context_length)):
        job.warn(caveat)
    fitted = None
    if gate_files:
        statistics = collect_statistics(job, config, gate_files, sources, never=files)
        fitted = fit_gate(job, config.gate or DEFAULT_GATE, statistics, sources.gate, config.seed)
        sources = replace(sources, gate=Gate.stored(fitted))
        job.inputs |= sources.versions()

    tokenizer = job.store_tokenizer(sources.tokenizer)
    with_model = any(method.startswith("llm") for method in methods)
    matcher = None if {*methods} <= {"exact", "infinigram", "llm"} else sources.matcher
    plan = assign(job, config, files, tokenizer, matcher, _unit_tokens(sources, with_model))
    settings = scoring.PREDICTION, sources.key, sources.gate.key, tuning, variants
    work = partial(scoring.score, sources.pinned(tokenizer), tuning, variants)
    units = [
        Unit(
            unit_key(settings, task),
            partial(work, task),
            math.inf if matcher or with_model else _seconds(task, sources, "mixture" in methods),
        )
        for task in plan
    ]
    if with_model and sources.llm:
        outputs = job.compute("score", units, gpus=config.gpus, memory=sources.llm.memory())
    else:
        outputs = job.compute("score", units)

    job.publish_outputs(PREDICTIONS, outputs, "predictions.parquet")
    scores = summarise(plan, outputs, variants, config.seed)
    _publish(job, scores, sources, config)
    _track(job, scores)
    return EvaluateSummary(scores.overall, scores.ablations, fitted.reference if fitted else None)


def _check(config: EvaluateConfig, sources: Sources) -> None:
    if config.fit_gate and config.gate:
        check_name(config.gate)
    if sources.llm and max(config.context_length) > sources.llm.max_positions + 1:
        raise InputError(
            f"{sources.llm.name!r} reads at most {sources.llm.max_positions} tokens.\nLower --context-length."
        )


def _unit_tokens(sources: Sources, with_model: bool) -> int:
    """A unit's time and memory grow with the shards that it searches, so more shards make for smaller units."""
    shards = len(sources.index.shards) if sources.index else 1
    return _FEWEST_UNIT_TOKENS if with_model else max(_FEWEST_UNIT_TOKENS, _UNIT_TOKENS // math.ceil(shards / 4))


def _seconds(task: Assignment, sources: Sources, mixing: bool) -> float:
    shards = len(sources.index.shards) if sources.index else 1
    rate = _MIXED_TOKENS_A_SECOND if mixing and not sources.gate.is_classic else _TOKENS_A_SECOND
    return (task.stop - task.start) * task.context_length / task.stride * math.ceil(shards / 4) / rate


def _publish(job: Job, scores: Scores, sources: Sources, config: EvaluateConfig) -> None:
    index = sources.index
    about = {
        "tokenizer": sources.tokenizer.identity.name,
        "index_name": index and index.name,
        "index_version": index and index.version,
        "matcher": sources.matcher and sources.matcher.name,
        "fuzzy_index": sources.fuzzy_index and sources.fuzzy_index.reference,
        "llm": config.llm,
        "gate": sources.gate.name,
    }
    job.publish(LM_SCORES, scores.overall, typos=config.typos, **about)
    job.publish(LM_MATCH_LENGTHS, scores.by_match_length)
    job.publish(LM_SOURCES, scores.by_source)
    job.publish(LM_ABLATIONS, scores.ablations)
    for dataset, share in {row["dataset"]: row["verbatim_share"] for row in scores.overall}.items():
        if index and share and share >= VERBATIM_WARNING:
            job.warn(
                f"{share:.1%} of {dataset} occurs verbatim in the index {index.name!r}, which flatters the methods "
                "that use it. `spanwise trace` lists the spans."
            )


def _track(job: Job, scores: Scores) -> None:
    name_of = figures.namer(scores.overall)
    values = defaultdict(list)
    for row in scores.overall:
        name = name_of(row).replace("+", "-plus-").split(", ")
        for measure in ("accuracy", "perplexity", "gap_closed"):
            job.metric(f"dataset_{measure}", *name, row["dataset"], value=row[measure])
            values[measure, *name].append(row[measure])
    for key, by_dataset in values.items():
        job.metric(*key, value=None if None in by_dataset else fmean(by_dataset))
    for title, figure in figures.draw(scores):
        job.figure(title, figure)
