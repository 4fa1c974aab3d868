"""`trace`: find the spans of texts that occur verbatim in an index."""

from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.packing import by_dataset, pack_by_content
from spanwise.tasks.gim.ngram.coverage import Coverage, coverage_histogram
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.rare_spans import RANKING, Rarity
from spanwise.tasks.gim.ngram.trace import DOCUMENTS, SCORES, SPANS, TEXTS, TRACING, trace_pieces
from spanwise.workflows.engine.job import Job
from spanwise.workflows.index import INDEX
from spanwise.workflows.reading import compute_packs, find_pieces, find_texts, run_name
from spanwise.workflows.trace.config import TraceConfig
from spanwise.workflows.trace.tables import TRACE_DOCUMENTS, TRACE_SCORES, TRACE_TEXTS, TRACES, TraceSummary

_UNIT_TOKENS = 500_000
_TOKENS_A_SECOND = 200_000  # On one CPU, against one shard.
_RANKED_A_SECOND = 40_000


def trace(job: Job, config: TraceConfig) -> TraceSummary:
    """Trace each text, and return how much of each data set is covered."""
    reading = config.read_options(tuple(config.fields), "--fields")
    files = find_texts(job, config.texts, reading)
    index = Index(job.workspace.artifacts(INDEX), config.index)

    job.start(config.name or run_name(files))
    job.inputs["index"] = index.reference
    job.host(index)
    datasets = by_dataset(find_pieces(job, files, reading, index.stored_tokenizer, _UNIT_TOKENS))
    packs = [group for pieces in datasets.values() for group in pack_by_content(pieces, _UNIT_TOKENS)]
    rarity = Rarity(config.rare_share, config.span_documents) if config.rare else None
    work = partial(trace_pieces, index.pinned, config.min_length, rarity)
    settings = TRACING, index.version, config.min_length, *((RANKING, rarity) if rarity else ())
    speed = (_RANKED_A_SECOND if rarity else _TOKENS_A_SECOND) / len(index.shards)
    outputs = compute_packs(
        job, "trace", packs, work, lambda group: (settings, group[0].file.dataset), tokens_a_second=speed
    )

    totals = {name: Coverage() for name in datasets}
    for group, output in zip(packs, outputs, strict=True):
        totals[group[0].file.dataset] += output.summary.coverage
    totals = {name: total for name, total in totals.items() if total.items}
    if not totals:
        raise InputError(f"there is no text to trace in {', '.join(config.texts)}.\nCheck the paths and --fields.")

    job.publish_outputs(TRACES, outputs, SPANS, index_name=index.name)
    job.publish_outputs(TRACE_SCORES, outputs, SCORES, index_name=index.name)
    # A unit that an earlier release stored has no texts.
    job.publish_outputs(TRACE_TEXTS, [output for output in outputs if TEXTS in output.files], TEXTS)
    if rarity:
        job.publish_outputs(TRACE_DOCUMENTS, outputs, DOCUMENTS, index_name=index.name)
    for name, total in totals.items():
        job.metric("dataset_coverage", name, value=total.describe()["coverage"])
    for name, value in sum(totals.values(), Coverage()).describe().items():
        job.metric(name, value=value)
    job.figure("coverage", coverage_histogram(totals))
    return TraceSummary([{"dataset": name, **total.describe()} for name, total in totals.items()], config.rare)
