"""The units that stream a corpus past the items.

items.json         the items, stored once for all workers
regions.parquet    each region that may be a copy, with its runs and its text
counts.parquet     for each gram of each rule, how many documents hold it; and how many outside a copy of a question
"""

import json
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.benchmarks.items import Field, Item
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.audit.catalog import Catalog, Matching
from spanwise.tasks.audit.grams import Characters, Grams, GramSet
from spanwise.tasks.audit.regions import Region, find_regions
from spanwise.tasks.audit.rules import PHRASES, rules_of
from spanwise.tasks.audit.verdicts import Thresholds, judge
from spanwise.tasks.gim.ngram.texts import Texts
from spanwise.tasks.gim.ngram.units import TextUnit
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.rows import batches, rows_table

SCANNING = Algorithm("scanning a corpus for items", 1)
REGIONS = "regions.parquet"
OUTSIDE_COPIES = "outside_copies"

_ITEMS = "items.json"
_COUNTS = "counts.parquet"
_BATCH_CHARACTERS = 1 << 19


class Text(NamedTuple):
    """A document. `piece` is the key of the piece of a file that it came from, if it came from one."""

    id: str
    source: str
    text: str
    piece: str | None = None


@dataclass(frozen=True)
class Scanned:
    documents: int
    characters: int
    regions: int
    left_out: dict[str, int]


@dataclass(frozen=True)
class Search:
    """All that is looked for."""

    catalog: Catalog
    rules: dict[str, GramSet]

    @classmethod
    def of(cls, items: Sequence[Item], matching: Matching) -> "Search":
        """Prepare the search for `items`."""
        catalog = Catalog(items, matching)
        return cls(catalog, {name: rule.gram_set() for name, rule in rules_of(catalog).items()})

    def no_counts(self) -> dict[str, Ints]:
        """Return a zero for each gram of each rule, and for each phrase under `OUTSIDE_COPIES`."""
        sets = self.rules | {OUTSIDE_COPIES: self.rules[PHRASES]}
        return {name: np.zeros(len(grams), np.int64) for name, grams in sets.items()}


_LAST_OPENED: dict[tuple[str, Matching], Search] = {}
_OPENING = threading.Lock()


@dataclass(frozen=True)
class StoredSearch:
    """A search that is small enough to send to a worker, which prepares it once."""

    items: Output
    matching: Matching

    @property
    def key(self) -> list[object]:
        """What decides its results."""
        return [self.items.key, self.matching]

    def open(self) -> Search:
        """Return the search."""
        wanted = self.items.key, self.matching
        with _OPENING:
            if wanted not in _LAST_OPENED:
                _LAST_OPENED.clear()
                stored = json.loads(self.items.local(_ITEMS).read_bytes())
                items = [Item(**each | {"fields": tuple(Field(*field) for field in each["fields"])}) for each in stored]
                _LAST_OPENED[wanted] = Search.of(items, self.matching)
            return _LAST_OPENED[wanted]


def store_items(items: Sequence[Item], attempt: Attempt) -> None:
    """Write the items for `StoredSearch`."""
    attempt.write(_ITEMS, json.dumps(list(map(asdict, items))).encode())


def scan_pieces(search: StoredSearch, pieces: Sequence[Piece], attempt: Attempt) -> Scanned:
    """Scan the documents of some pieces of users' files."""
    left_out = Counter[str]()

    def texts() -> Iterator[Text]:
        for piece in pieces:
            key = piece.key
            yield from (Text(each.id, each.source, each.text, key) for each in read_documents([piece], left_out))

    return scan_texts(search.open(), texts(), left_out, attempt)


def scan_unit(search: StoredSearch, unit: TextUnit, tokenizer: StoredTokenizer, attempt: Attempt) -> Scanned:
    """Scan the documents of one unit of an index."""
    stored = Texts(unit.holder)
    numbers = unit.first_document + np.arange(unit.summary.documents)
    rows = zip(numbers.tolist(), stored.rows(numbers, ["id", "source", "text"]).to_pylist(), strict=True)
    decode = tokenizer.load().decode
    texts = (Text(row["id"], row["source"], row["text"] or decode(stored.document_tokens(n))) for n, row in rows)
    return scan_texts(search.open(), texts, {}, attempt)


def add_counts(outputs: Sequence[Output], attempt: Attempt) -> None:
    """Write the sums of the outputs' counts."""
    total = outputs[0].read_table(_COUNTS)
    for output in outputs[1:]:
        both = pa.concat_tables([total, output.read_table(_COUNTS)])
        summed = both.group_by(["rule", "rank"], use_threads=False).aggregate([("documents", "sum")])
        total = summed.rename_columns({"documents_sum": "documents"}).select(total.column_names)
    attempt.write_table(_COUNTS, total)


def read_counts(search: Search, output: Output) -> dict[str, Ints]:
    """Return an output's counts, in the shape of `Search.no_counts`."""
    counts = search.no_counts()
    rules, ranks, documents = (column.to_numpy() for column in output.read_table(_COUNTS).columns)
    for number, of_rule in enumerate(counts.values()):
        of_rule[ranks[rules == number]] = documents[rules == number]
    return counts


def scan_texts(search: Search, texts: Iterable[Text], left_out: Mapping[str, int], attempt: Attempt) -> Scanned:
    """Write the regions and the counts of `texts`. left_out: the records that reading them has passed over."""
    counts = search.no_counts()
    rows = []
    documents = 0
    characters = 0
    for batch in batches(texts, _BATCH_CHARACTERS, lambda each: len(each.text)):
        joined = Characters([each.text for each in batch])
        regions = list(find_regions(search.catalog, joined))
        for name, grams in search.rules.items():
            hits, ranks = grams.find(joined)
            _count_documents(counts[name], hits.text, ranks)
            if name == PHRASES:
                outside = ~_in_copies(search.catalog, regions, hits, joined.bounds)
                _count_documents(counts[OUTSIDE_COPIES], hits.text[outside], ranks[outside])
        for region in regions:
            held = batch[region.document]
            rows.append(
                {"item": region.item, "number": documents + region.document, "runs": region.runs}
                | {"document": held.id, "source": held.source, "piece": held.piece}
                | {"start": region.start, "text": held.text[region.start : region.end]}
            )
        documents += len(batch)
        characters += len(joined.codes)

    attempt.write_table(REGIONS, rows_table(rows))
    seen = list(map(np.flatnonzero, counts.values()))
    columns = {
        "rule": np.repeat(np.arange(len(seen)), list(map(len, seen))),
        "rank": np.concatenate(seen),
        "documents": np.concatenate([each[each > 0] for each in counts.values()]),
    }
    attempt.write_table(_COUNTS, pa.table(columns))
    return Scanned(documents, characters, len(rows), dict(left_out))


def _count_documents(counts: Ints, documents: Ints, ranks: Ints) -> None:
    np.add.at(counts, np.unique(documents * len(counts) + ranks) % max(1, len(counts)), 1)


def _in_copies(catalog: Catalog, regions: Sequence[Region], hits: Grams, bounds: Ints) -> NDArray[np.bool_]:
    """Return which hits lie in a copy of a question. Were those counted, a widespread leak would be boilerplate."""
    places = bounds[hits.text] + hits.start
    inside = np.zeros(len(hits), bool)
    for region in regions:
        if judge(catalog, catalog.weights, region.item, region.runs, Thresholds()).has_question:
            first, last = np.searchsorted(places, bounds[region.document] + np.array([region.start, region.end]))
            inside[first:last] = True
    return inside
