"""`trace`: find the spans of texts that occur verbatim in an index."""

from collections.abc import Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.packing import by_dataset, pack_by_content
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.results.tables import TRACE_SCORES, TRACES
from spanwise.storage.workspace.commits import Attempt, Summary
from spanwise.tasks.gim.ngram.coverage import Coverage, coverage_histogram
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.tasks.gim.ngram.trace import ALGORITHM_VERSION, trace_pieces
from spanwise.workflows.configs import TraceConfig
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.result import Run
from spanwise.workflows.reading import compute_packs, find_pieces, run_name

_UNIT_TOKENS = 500_000


def trace(config: TraceConfig) -> Run:
    job = Job("trace", config)
    files = find_files(config.texts, job.workspace.root)
    index = Index(job.workspace, config.index)
    reading = config.read_options(tuple(config.fields), "--fields")

    with job.running(config.name or run_name(files)):
        job.inputs["index"] = index.reference
        job.host(index)
        datasets = by_dataset(find_pieces(job, files, reading, index.stored_tokenizer, _UNIT_TOKENS))
        packs = [group for found in datasets.values() for group in pack_by_content(found, _UNIT_TOKENS)]
        work = partial(_trace, index.pinned, config.min_length)
        settings = ALGORITHM_VERSION, index.version, config.min_length
        outputs = compute_packs(job, "trace", packs, work, lambda group: (settings, group[0].file.dataset))

        totals = {name: Coverage() for name in datasets}
        for group, output in zip(packs, outputs, strict=True):
            totals[group[0].file.dataset] += Coverage(**output.summary["coverage"])
        totals = {name: total for name, total in totals.items() if total.items}
        if not totals:
            raise InputError(f"there is no text to trace in {', '.join(config.texts)}.\nCheck the paths and --fields.")
        job.publish_outputs(TRACES, outputs, "traces.parquet", index_name=index.name)
        job.publish_outputs(TRACE_SCORES, outputs, "scores.parquet", index_name=index.name)
        job.summary["datasets"] = [{"dataset": name, **total.describe()} for name, total in totals.items()]
        for name, total in totals.items():
            job.metric("dataset_coverage", name, value=total.describe()["coverage"])
        for name, value in sum(totals.values(), Coverage()).describe().items():
            job.metric(name, value=value)
        job.figure("coverage", coverage_histogram(totals))
    return job.result()


def _trace(index: PinnedIndex, min_length: int, pieces: Sequence[Piece], attempt: Attempt) -> Summary:
    return trace_pieces(pieces, index.open(), min_length, attempt)
