"""A selection of hits, as questions for one shard: how many there are, in which documents, and where."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram.hits import Hits, Mask, Term, char_starts, find_hits
from spanwise.tasks.gim.ngram.metadata import Condition, fields_of, paths_in, values_at
from spanwise.tasks.gim.ngram.pattern import Pattern
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.models.tokenizer import StoredTokenizer

_MOST_FIELDS = 1000


@dataclass(frozen=True)
class Question:
    """The hits of `term` in the documents that have each `required` term, no `excluded` one, and meet `conditions`.

    Without a term, each such document is selected and has no hits.
    """

    tokenizer: StoredTokenizer
    term: Term | None
    required: tuple[Term, ...] = ()
    excluded: tuple[Term, ...] = ()
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Place:
    """Where a hit is."""

    position: int  # In the corpus: of its first token, or of one before it in its document.
    length: int  # As in `Hits`.
    char_start: int | None  # In its document, for a text.


# A count is usually followed by a page of its hits, and that by the next.
_LAST_TALLY = WeakKeyDictionary[Shard, tuple[Question, tuple[Ints, Ints]]]()


def tally(shard: Shard, question: Question) -> tuple[Ints, Ints]:
    """Return the numbers of the selected documents, and the hits in each."""
    last = _LAST_TALLY.get(shard)
    if last is None or last[0] != question:
        last = _LAST_TALLY[shard] = question, _tally(shard, question)
    return last[1]


def totals(shard: Shard, question: Question) -> tuple[int, int]:
    """Return how many hits and how many documents are selected."""
    numbers, counts = tally(shard, question)
    return int(counts.sum()), len(numbers)


def totals_by(shard: Shard, question: Question, field: str) -> dict[str, tuple[int, int]]:
    """Return the hits and the documents for each value of a field, by its JSON. A document without one has `null`."""
    numbers, counts = tally(shard, question)
    groups: dict[str, tuple[int, int]] = {}
    for fields, count in zip(_fields(shard, numbers), counts.tolist(), strict=True):
        for value in {json.dumps(value, sort_keys=True) for value in values_at(fields, field)} or {"null"}:
            hits, documents = groups.get(value, (0, 0))
            groups[value] = hits + count, documents + 1
    return groups


def places(shard: Shard, question: Question, ranks: Ints, of_documents: bool) -> list[Place]:
    """Return the hits with these rising `ranks` among the selected ones, or the first hit of each such document."""
    assert question.term is not None
    numbers, counts = tally(shard, question)
    ends = np.cumsum(counts)
    rows = ranks if of_documents else np.searchsorted(ends, ranks, side="right")
    within = 0 if of_documents else ranks - (ends - counts)[rows]
    wanted = np.zeros(shard.documents, bool)
    wanted[numbers[rows]] = True
    hits = Hits.join(list(find_hits(shard, question.term, question.tokenizer, wanted)))
    hits = hits[np.lexsort((hits.offset, hits.position))]
    hits = hits[np.searchsorted(hits.document, numbers[rows]) + within]
    is_text = isinstance(question.term, Pattern)
    starts = char_starts(shard, hits, question.tokenizer) if is_text else [None] * len(ranks)
    return list(map(Place, (shard.offset + hits.position).tolist(), hits.length.tolist(), starts))


def field_names(shard: Shard, sought: frozenset[str]) -> set[str]:
    """Return the documents' fields, as far as one must read to find those that are `sought`."""
    names: set[str] = set()
    for fields in _fields(shard, np.arange(shard.documents)):
        names.update(name for name in paths_in(fields) if name in sought or len(names) < _MOST_FIELDS)
        if sought <= names:
            break
    return names


def _tally(shard: Shard, question: Question) -> tuple[Ints, Ints]:
    selected = np.ones(shard.documents, bool)
    counts = np.zeros(shard.documents, np.int64)
    if question.term is not None:
        counts = _hits_by_document(shard, question.term, question.tokenizer, selected)
        selected = counts > 0
    for term in question.required:
        selected &= _hits_by_document(shard, term, question.tokenizer, selected) > 0
    for term in question.excluded:
        selected &= _hits_by_document(shard, term, question.tokenizer, selected) == 0
    numbers = np.flatnonzero(selected)
    if question.conditions:
        meets = (all(each.holds(fields) for each in question.conditions) for fields in _fields(shard, numbers))
        numbers = np.fromiter(compress(numbers, meets), np.int64)
    return numbers, counts[numbers]


def _hits_by_document(shard: Shard, term: Term, tokenizer: StoredTokenizer, wanted: Mask) -> Ints:
    counts = np.zeros(shard.documents, np.int64)
    for hits in find_hits(shard, term, tokenizer, wanted) if wanted.any() else ():
        np.add.at(counts, hits.document, 1)
    return counts


def _fields(shard: Shard, numbers: Ints) -> Iterator[dict[str, Any]]:
    for _, rows in shard.row_batches(numbers, ["id", "source", "metadata"]):
        yield from map(fields_of, rows.to_pylist())
