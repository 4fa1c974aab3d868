"""The unit that judges regions, once the whole corpus has shown what is boilerplate; and each item's row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.audit.catalog import Catalog
from spanwise.tasks.audit.regions import WordRun
from spanwise.tasks.audit.rules import PHRASES, rule_columns, rules_of
from spanwise.tasks.audit.scanning import OUTSIDE_COPIES, REGIONS, Search, StoredSearch, read_counts
from spanwise.tasks.audit.verdicts import LEAKED, VERDICTS, Judgement, Thresholds, judge
from spanwise.tasks.rows import Row, grouped, rows_table

JUDGING = Algorithm("judging regions", 1)
MATCHES = "matches.parquet"
LEAKS = "leaks.parquet"

_WORST = "worst.parquet"
# Next to nothing; but where all of an item is boilerplate, its words still weigh alike.
_BOILERPLATE_WEIGHT = 0.001


@dataclass(frozen=True)
class Judged:
    documents: int  # Those that hold an item.
    by_dataset: dict[str, int]


@dataclass(frozen=True)
class AuditRows:
    """The rows of `audit_items`, in the items' order, and of `audit_fields`."""

    items: list[Row]
    fields: list[Row]


def judge_regions(
    stored: StoredSearch, thresholds: Thresholds, counts: Output, scans: Sequence[Output], attempt: Attempt
) -> Judged:
    """Write the matches in `scans`, the documents that leak, and each item's worst region among them."""
    search = stored.open()
    catalog = search.catalog
    weights = _weights(search, counts, thresholds)
    matches: list[Row] = []
    leaks = []
    worst: dict[int, tuple[Judgement, Row]] = {}
    holders = Counter[int]()
    by_dataset = Counter[str]()
    for scan in scans:
        for regions in grouped(scan.read_table(REGIONS).to_pylist(), "number").values():
            leaking = set()
            for item, of_item in grouped(regions, "item").items():
                judged = ((judge(catalog, weights, item, _runs(each), thresholds), each) for each in of_item)
                judgement, region = max(judged, key=lambda pair: pair[0].rank)
                if item not in worst or judgement.rank > worst[item][0].rank:
                    worst[item] = judgement, region
                if judgement.verdict in LEAKED:
                    holders[item] += 1
                    leaking.add(catalog.items[item].dataset)
                    matches += _matches(catalog, judgement, region, thresholds)
            by_dataset.update(leaking)
            if leaking:
                leaks.append({"piece": regions[0]["piece"], "source": regions[0]["source"]})
    attempt.write_table(MATCHES, rows_table(matches))
    attempt.write_table(LEAKS, rows_table(leaks))
    attempt.write_table(_WORST, rows_table(row | {"documents": holders[item]} for item, (_, row) in worst.items()))
    return Judged(len(leaks), dict(by_dataset))


def combine(search: Search, thresholds: Thresholds, counts: Output, judged: Sequence[Output]) -> AuditRows:
    """Return the verdict on each item, which is that of its worst region in any document."""
    catalog = search.catalog
    weights = _weights(search, counts, thresholds)
    worst: dict[int, tuple[Judgement, Row]] = {}
    holders = Counter[int]()
    for output in judged:
        for region in output.read_table(_WORST).to_pylist():
            item = region["item"]
            holders[item] += region["documents"]
            judgement = judge(catalog, weights, item, _runs(region), thresholds)
            if item not in worst or judgement.rank > worst[item][0].rank:
                worst[item] = judgement, region

    rows = pa.table(rule_columns(catalog, read_counts(search, counts))).to_pylist()
    fields: list[Row] = []
    has_answer = catalog.by_item(catalog.is_answer.astype(float)) > 0
    for number, (item, row) in enumerate(zip(catalog.items, rows, strict=True)):
        row |= {"dataset": item.dataset, "item": item.id, "question": item.question, "documents": holders[number]}
        row |= {"words": int(catalog.word_counts[number]), "verdict": VERDICTS[not catalog.too_short[number]]}
        if number in worst:
            judgement, region = worst[number]
            row |= {"verdict": judgement.verdict, "score": judgement.score, "document": region["document"]}
            row |= {"question_score": judgement.question, "answer_score": judgement.answer}
            fields += _fields(catalog, judgement, region, thresholds) if judgement.verdict in LEAKED else ()
        elif not catalog.too_short[number]:
            row |= {"score": 0.0, "question_score": 0.0, "answer_score": 0.0 if has_answer[number] else None}
    return AuditRows(rows, fields)


def _weights(search: Search, counts: Output, thresholds: Thresholds) -> Floats:
    catalog = search.catalog
    rule = rules_of(catalog)[PHRASES]
    boilerplate = rule.counted(read_counts(search, counts)[OUTSIDE_COPIES], thresholds.boilerplate_documents)
    factors = np.ones(len(catalog.weights))
    catalog.lower(factors, boilerplate, rule.length, _BOILERPLATE_WEIGHT)
    return catalog.weights * factors


def _runs(region: Row) -> list[WordRun]:
    return [WordRun(*run) for run in region["runs"]]


def _about(catalog: Catalog, judgement: Judgement, region: Row, field: int) -> Row:
    item = catalog.items[region["item"]]
    about = {"dataset": item.dataset, "item": item.id, "document": region["document"]}
    return about | {"field": catalog.fields[field].name, "score": judgement.fields[field]}


def _found(catalog: Catalog, judgement: Judgement, region: Row, field: int, thresholds: Thresholds) -> list[WordRun]:
    """Return a field's runs, or none if they are too few to be more than chance."""
    is_found = (judgement.fields[field] or 0) >= thresholds.partial_threshold
    return [run for run in _runs(region) if is_found and catalog.words.text[run.word] == field]


def _excerpt(region: Row, runs: Sequence[WordRun]) -> str:
    return str(region["text"][runs[0].start - region["start"] : runs[-1].end - region["start"]])


def _matches(catalog: Catalog, judgement: Judgement, region: Row, thresholds: Thresholds) -> Iterator[Row]:
    for field in judgement.fields:
        if runs := _found(catalog, judgement, region, field, thresholds):
            place = {"char_start": runs[0].start, "char_end": runs[-1].end, "text": _excerpt(region, runs)}
            whole = {"source": region["source"], "verdict": judgement.verdict}
            yield _about(catalog, judgement, region, field) | place | whole


def _fields(catalog: Catalog, judgement: Judgement, region: Row, thresholds: Thresholds) -> Iterator[Row]:
    words = catalog.words
    for field in judgement.fields:
        runs = _found(catalog, judgement, region, field, thresholds)
        yield _about(catalog, judgement, region, field) | {
            "role": catalog.fields[field].role,
            "text": catalog.fields[field].text,
            "spans": [[int(words.start[run.word]), int(words.end[run.word + run.words - 1])] for run in runs],
            "document_text": _excerpt(region, runs) if runs else None,
            "document_spans": [[run.start - runs[0].start, run.end - runs[0].start] for run in runs],
        }
