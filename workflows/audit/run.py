"""`audit`: stream a corpus past the items of benchmarks, judge what was found, and write clean copies."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.keys import Algorithm, unit_key
from spanwise.storage.readers.benchmarks.files import BenchmarkFile, read_benchmarks
from spanwise.storage.readers.benchmarks.items import Item
from spanwise.storage.readers.benchmarks.scores import read_scores
from spanwise.storage.readers.corpus.packing import pack_by_content
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.audit import figures, scanning
from spanwise.tasks.audit.catalog import Matching
from spanwise.tasks.audit.judging import JUDGING, MATCHES, Judged, combine, judge_regions
from spanwise.tasks.audit.scanning import SCANNING, Scanned, StoredSearch
from spanwise.tasks.audit.summary import model_scores, rates
from spanwise.tasks.audit.verdicts import Thresholds
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.rows import Rows, batches
from spanwise.workflows.audit import tables
from spanwise.workflows.audit.cleaning import CleanCopies
from spanwise.workflows.audit.config import AuditConfig
from spanwise.workflows.config import flag
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.index import INDEX
from spanwise.workflows.reading import compute_packs, find_pieces, find_texts, run_name

_STORING = Algorithm("storing the items of an audit", 1)
_UNIT_TOKENS = 4_000_000
_OUTPUTS_A_UNIT = 64
# On one CPU, from the benchmark of the audit.
_TOKENS_A_SECOND = 5e6
_REGIONS_A_SECOND = 3000
_BYTES_AN_ITEM_CHARACTER = 80
_CORPUS_SETTINGS = ("format", "text_column", "id_column", "text_documents")


def audit(job: Job, config: AuditConfig) -> tables.AuditSummary:
    """Judge every item, and return each benchmark's rates."""
    tally = Tally(config.skip_bad_records)
    files = job.find_files(config.benchmarks)
    benchmarks = read_benchmarks(files, config.item_reading, tally, job.report_input)
    items = [item for each in benchmarks for item in each.items]
    score_files = job.find_files(config.scores)
    scores = read_scores(score_files, items, tally.left_out, job.report_input) if score_files else {}
    index = Index(job.workspace.artifacts(INDEX), config.index) if config.index else None
    corpus = find_texts(job, config.corpus, config.reading)
    copies = CleanCopies(config, benchmarks, corpus, score_files)
    _warn_of_settings(job, config, benchmarks, {file.location for file in corpus})

    job.start(config.name or run_name(files))
    job.leave_out(tally.left_out)
    job.publish(INPUT_FILES, [describe_file(file, config.item_reading.encoding) for file in files])
    job.publish(INPUT_FILES, [describe_file(file, None) for file in score_files])
    search = _store(job, items, config.fill(Matching))
    memory = _BYTES_AN_ITEM_CHARACTER * sum(len(field.text) for item in items for field in item.fields)
    pieces = [] if index else find_pieces(job, corpus, config.reading, None, _UNIT_TOKENS)
    scans = _scan_index(job, search, index, memory) if index else _scan_files(job, search, pieces, memory)
    if not (documents := sum(scan.summary.documents for scan in scans)):
        raise InputError(f"there is no text in {', '.join(config.corpus)}.\nCheck the paths and --text-column.")

    thresholds = config.fill(Thresholds)
    counts = _add_counts(job, scans)
    judged = _judge(job, search, thresholds, counts, scans, memory)
    rows = combine(search.open(), thresholds, counts, judged)
    leaking = sum((Counter(each.summary.by_dataset) for each in judged), Counter[str]())
    by_dataset = list(rates(rows.items, leaking))
    by_verdict = list(model_scores(rows.items, scores))
    job.publish(tables.AUDIT_ITEMS, rows.items)
    job.publish(tables.AUDIT_FIELDS, rows.fields)
    job.publish_outputs(tables.AUDIT_MATCHES, judged, MATCHES)
    _report(job, by_dataset, by_verdict)
    return tables.AuditSummary(
        datasets=by_dataset,
        scores=by_verdict,
        documents=documents,
        characters=sum(scan.summary.characters for scan in scans),
        leaking_documents=sum(each.summary.documents for each in judged),
        clean_benchmark=copies.write_benchmarks(job, rows.items),
        clean_corpus=copies.write_corpus(job, pieces, judged),
    )


def _warn_of_settings(job: Job, config: AuditConfig, benchmarks: Sequence[BenchmarkFile], corpus: set[object]) -> None:
    for key in _CORPUS_SETTINGS if config.index else ():
        if getattr(config, key) != AuditConfig.model_fields[key].default:
            job.warn(
                f"{flag(key)} is for a --corpus, and is not used. See --fields, --item-id-column and --text-items."
            )
    for each in benchmarks:
        if each.file.location in corpus:
            job.warn(f"{each.file.location} is both a benchmark and a part of the corpus.")


def _store(job: Job, items: Sequence[Item], matching: Matching) -> StoredSearch:
    key = unit_key(_STORING, [(item.dataset, item.id, item.fields) for item in items])
    (stored,) = job.compute("items", [Unit(key, partial(scanning.store_items, items), seconds=0)])
    return StoredSearch(stored, matching)


def _scan_files(job: Job, search: StoredSearch, pieces: Sequence[Piece], memory: int) -> list[Output[Scanned]]:
    packs = pack_by_content(pieces, _UNIT_TOKENS)
    work = partial(scanning.scan_pieces, search)
    return compute_packs(
        job, "scan", packs, work, lambda _: (SCANNING, search), memory=memory, tokens_a_second=_TOKENS_A_SECOND
    )


def _scan_index(job: Job, search: StoredSearch, index: Index, memory: int) -> list[Output[Scanned]]:
    """A unit of an index keeps its key through merges and additions, so only new documents are scanned again."""
    job.inputs["index"] = index.reference
    units = [
        Unit(
            unit_key(SCANNING, search, unit.key),
            partial(scanning.scan_unit, search, unit, index.stored_tokenizer),
            unit.summary.size / _TOKENS_A_SECOND,
        )
        for unit in index.units
        if unit.summary.documents
    ]
    return job.compute("scan", units, memory=memory)


def _add_counts(job: Job, outputs: Sequence[Output]) -> Output:
    """Add them up as a tree, so that no process reads more than a few."""
    while len(outputs) > 1:
        units = [
            Unit(unit_key(SCANNING, group), partial(scanning.add_counts, group), seconds=0.02 * len(group))
            for group in batches(outputs, _OUTPUTS_A_UNIT)
        ]
        outputs = job.compute("count", units)
    return outputs[0]


def _judge(
    job: Job,
    search: StoredSearch,
    thresholds: Thresholds,
    counts: Output,
    scans: Sequence[Output[Scanned]],
    memory: int,
) -> list[Output[Judged]]:
    units = [
        Unit(
            unit_key(JUDGING, search, thresholds, counts, group),
            partial(judge_regions, search, thresholds, counts, group),
            sum(scan.summary.regions for scan in group) / _REGIONS_A_SECOND,
        )
        for group in batches([scan for scan in scans if scan.summary.regions], _OUTPUTS_A_UNIT)
    ]
    return job.compute("judge", units, memory=memory)


def _report(job: Job, by_dataset: Rows, by_verdict: Rows) -> None:
    job.publish(tables.AUDIT_RATES, by_dataset)
    job.publish(tables.AUDIT_SCORES, by_verdict)
    job.figure("verdicts", figures.verdict_bars(by_dataset))
    for row in by_dataset:
        job.metric("contamination_rate", row["dataset"], value=row["rate"])
        job.metric("partial_rate", row["dataset"], value=row["partial"] / row["items"])
        if row["too_short"] > row["items"] / 2:
            job.warn(f"most items of {row['dataset']} are too short to judge, so its rate says little. Check --fields.")
    for row in by_verdict:
        job.metric("score", row["dataset"], row["metric"], row["subset"], value=row["mean"])
    if by_verdict:
        job.figure("scores", figures.score_intervals(by_verdict))
