"""`evaluate`: score next-token prediction."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import fmean

from spanwise.storage.errors import InputError
from spanwise.storage.hashing import content_key
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.results.tables import LM_ABLATIONS, LM_MATCH_LENGTHS, LM_SCORES, LM_SOURCES, PREDICTIONS
from spanwise.storage.workspace.artifacts import check_name
from spanwise.tasks.gim.predict import figures, scoring
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.gim.predict.tallies import Scores, summarise
from spanwise.workflows.configs import EvaluateConfig
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evaluate.assignments import assign
from spanwise.workflows.evaluate.gates import VERBATIM_WARNING, collect_statistics, fit_gate
from spanwise.workflows.reading import run_name
from spanwise.workflows.sources import caveats, resolve_sources, tuning_of

# The tokens in a unit's windows, so that it takes from seconds to a minute.
_UNIT_TOKENS = 131_072
_FEWEST_UNIT_TOKENS = 8192


def evaluate(config: EvaluateConfig) -> Run:
    job = Job("evaluate", config)
    files, gate_files = (find_files(paths, job.workspace.root) for paths in (config.texts, config.fit_gate))
    sources = resolve_sources(job.workspace, config, config.llm, stored_gate=not gate_files)
    methods = sources.check(config.methods)
    _check(config, sources)
    variants = sources.variants(methods, config.threshold, config.ablate)
    tuning = tuning_of(config, sources.matcher, config.llm_weight)

    with job.running(config.name or run_name(files)):
        job.inputs |= sources.versions()
        if sources.index:
            job.host(sources.index, sources.fuzzy_index.manifest.size_in_bytes if sources.fuzzy_index else 0)
        for caveat in caveats(sources, min(config.context_length)):
            job.warn(caveat)
        if gate_files:
            statistics = collect_statistics(job, config, gate_files, sources, never=files)
            gate = fit_gate(job, config.gate or "fitted", statistics, sources.gate, config.seed)
            sources = replace(sources, gate=gate)
            job.inputs |= sources.versions()
        tokenizer = sources.tokenizer.save(job.workspace.tokenizers)
        with_model = any(method.startswith("llm") for method in methods)
        matcher = None if {*methods} <= {"exact", "infinigram", "llm"} else sources.matcher
        plan = assign(job, config, files, tokenizer, matcher, _unit_tokens(sources, with_model))
        settings = scoring.ALGORITHM_VERSION, sources.key, sources.gate.key, vars(tuning), list(map(vars, variants))
        work = partial(scoring.score, sources.pinned(tokenizer), tuning, variants)
        units = [Unit(content_key(settings, task.key), partial(work, task)) for task in plan]
        outputs = job.compute("score", units, gpus=config.gpus if with_model else 0)
        job.publish_outputs(PREDICTIONS, outputs, "predictions.parquet")
        scores = summarise(plan, outputs, variants, config.seed)
        _publish(job, scores, sources, config)
        _track(job, scores)
    return job.result()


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
    job.summary |= {"scores": scores.overall, "ablations": scores.ablations}
    for dataset, share in {row["dataset"]: row["verbatim_share"] for row in scores.overall}.items():
        if index and share and share >= VERBATIM_WARNING:
            job.warn(
                f"{share:.1%} of {dataset} occurs verbatim in the index {index.name!r}, which flatters the methods "
                "that use it. `spanwise trace` lists the spans."
            )


def _track(job: Job, scores: Scores) -> None:
    name_of, values = figures.namer(scores.overall), defaultdict(list)
    for row in scores.overall:
        name = name_of(row).replace("+", "-plus-").split(", ")
        for measure in ("accuracy", "perplexity", "gap_closed"):
            job.metric(f"dataset_{measure}", *name, row["dataset"], value=row[measure])
            values[measure, *name].append(row[measure])
    for key, found in values.items():
        job.metric(*key, value=None if None in found else fmean(found))
    for title, figure in figures.draw(scores):
        job.figure(title, figure)
