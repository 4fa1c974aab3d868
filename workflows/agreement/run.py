"""`agreement`: sample positions, explain each on an actor, and compare."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.corpus.packing import by_dataset, pack_by_content
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.agreement import cases, figures, measuring
from spanwise.tasks.gim.agreement.measuring import MeasuredCase, Setup
from spanwise.tasks.gim.agreement.scores import BASELINES, score_agreement
from spanwise.tasks.models.architectures import DECODERS
from spanwise.workflows.agreement.config import AgreementConfig
from spanwise.workflows.agreement.tables import AGREEMENT_POSITIONS, AGREEMENT_SCORES, ATTRIBUTIONS, AgreementSummary
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.reading import PACK_TOKENS, find_pieces, find_texts, run_name, tokenise
from spanwise.workflows.settings import SourcesConfig
from spanwise.workflows.sources import resolve_sources, tuning_of

_LONGEST_EXAMPLE = 256


def agreement(job: Job, config: AgreementConfig) -> AgreementSummary:
    """Explain a sample of positions both ways, and return how far the two agree."""
    files = find_texts(job, config.texts, config.reading)
    setup = _set_up(job, config, run_name(files))
    chosen = _sample(job, config, files, setup)
    units = []
    for case in chosen:
        key = unit_key(setup, case.dataset, case.document, case.position, case.context)
        units.append(Unit(key, partial(measuring.measure_case, setup, case)))
    outputs = job.compute("attribute", units, gpus=config.gpus, memory=setup.model.memory(), actors=True)
    job.publish_outputs(ATTRIBUTIONS, outputs, measuring.FILE)
    return _report(job, config, setup, chosen, outputs)


def _set_up(job: Job, config: AgreementConfig, default_name: str) -> Setup:
    wanted = SourcesConfig.parse(config.model_dump(include={"matcher", "dtype"}))
    sources = resolve_sources(job.workspace, wanted, config.model)
    model = sources.llm
    matcher = sources.matcher
    assert model
    architecture = model.config().get_text_config()
    if "attnlrp" in config.methods and architecture.model_type not in DECODERS:
        raise InputError(
            f"AttnLRP has no rules for this {architecture.model_type!r} model, only for {', '.join(DECODERS)}.\n"
            "Pass --methods integrated-gradients,occlusion."
        )
    if config.context_length >= model.max_positions:
        most = model.max_positions - 1
        raise InputError(f"{model.name!r} reads {most:,} tokens after its start.\nLower --context-length.")

    job.start(config.name or default_name)
    job.inputs |= {"model": model.reference} | ({"matcher": matcher.reference} if matcher else {})
    start = getattr(architecture, "bos_token_id", None)
    return config.fill(
        Setup,
        model=model,
        tokenizer=job.store_tokenizer(sources.tokenizer),
        start_token=model.tokenizer.end_of_text if start is None else start,
        methods=tuple(config.methods),
        matcher=matcher,
        temperature=tuning_of(wanted, matcher).temperature,
    )


def _sample(job: Job, config: AgreementConfig, files: Sequence[InputFile], setup: Setup) -> list[cases.Case]:
    pieces = find_pieces(job, files, config.reading, setup.tokenizer, PACK_TOKENS)
    packs = [pack for of_dataset in by_dataset(pieces).values() for pack in pack_by_content(of_dataset, PACK_TOKENS)]
    units = []
    for pack, texts in zip(packs, tokenise(job, packs, setup.tokenizer), strict=True):
        settings = pack[0].file.dataset, config.context_length, config.positions, config.seed
        key = unit_key(cases.CASE_SAMPLING, texts, settings)
        units += [Unit(key, partial(cases.sample_cases, texts, *settings))] if texts.summary.tokens else []
    samples = (output.summary for output in job.compute("positions", units))
    if not (chosen := cases.merge_samples(samples, config.positions, unmatched=bool(setup.matcher))):
        raise InputError(
            f"no position in {', '.join(config.texts)} has a match in {config.context_length} tokens before it.\n"
            "Pass longer documents, or lower --context-length."
        )
    counts = Counter(case.matches for case in chosen)
    lengths = list(cases.MATCHES)[1:]
    if scarce := [f"{counts[name]} of length {name}" for name in lengths if counts[name] < config.positions]:
        job.warn(f"fewer than {config.positions} matches were found: {', '.join(scarce)}.")
    return chosen


def _report(
    job: Job, config: AgreementConfig, setup: Setup, chosen: list[cases.Case], outputs: list[Output[MeasuredCase]]
) -> AgreementSummary:
    positions = [row for output in outputs for row in output.summary.rows]
    scores = list(score_agreement(positions, setup.seed))
    job.publish(AGREEMENT_POSITIONS, positions)
    job.publish(AGREEMENT_SCORES, scores, model=setup.model.name)
    overall = [row for row in scores if row["matches"] == row["predictions"] == "all"]
    for row in overall:
        for spans in ("gim", *BASELINES):
            job.metric(row["measure"], row["scope"], spans, value=row[spans])
    job.figure("match-lengths", figures.by_match_length(scores))
    if config.context_length <= _LONGEST_EXAMPLE:
        # The first of each random sample, so the examples are not the flattering ones.
        firsts = {case.matches: output for case, output in reversed(list(zip(chosen, outputs, strict=True)))}
        examples = [output.read_table(measuring.FILE).to_pylist() for output in firsts.values()]
        job.figure("examples", figures.examples(examples))
    return AgreementSummary(len(chosen), sum(output.summary.alike for output in outputs), overall)
