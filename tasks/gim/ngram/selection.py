"""The hits that a query selects in an index: their counts, their passages and their documents."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypedDict

import numpy as np

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.tasks.gim.ngram import tallies
from spanwise.tasks.gim.ngram.hits import count_hits
from spanwise.tasks.gim.ngram.metadata import Where
from spanwise.tasks.gim.ngram.pattern import Pattern
from spanwise.tasks.gim.ngram.results import SPAN_CONTEXT, Document, Passage
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.shards import Shards

Query = str | Sequence[int] | Tokens

_DOCUMENTS_AT_ONCE = 256


class Options(TypedDict, total=False):
    """What `Index.select` takes beside a query."""

    substring: bool
    ignore_case: bool
    ignore_spacing: bool
    whole_words: bool
    and_: str | Sequence[Query]
    not_: str | Sequence[Query]
    where: Where


@dataclass(frozen=True)
class Group:
    """The hits in the documents that have one value of a field."""

    value: Any
    hits: int
    documents: int


class Corpus(Protocol):
    """What a selection needs of its index."""

    name: str
    shards: Shards

    def excerpt_at(self, position: int, reach: int) -> tuple[Document, int]:
        """Return the surroundings of a position in the corpus, and the position in its document."""


class Selection:
    """What `Index.select` returns. Hits are in the order of the corpus, and nothing depends on the sharding."""

    def __init__(self, index: Corpus, question: tallies.Question) -> None:
        self._index = index
        self._shards = index.shards
        self._question = question
        self._require_fields(*(condition.field for condition in question.conditions))

    @cached_property
    def hit_count(self) -> int:
        """How many occurrences there are. Those that overlap each count."""
        question = self._question
        is_narrowed = question.required or question.excluded or question.conditions
        if isinstance(question.term, Pattern) and not is_narrowed and "_totals" not in vars(self):
            return sum(self._shards.ask_all(count_hits, question.term, question.tokenizer))
        return int(self._totals[0].sum())

    @property
    def document_count(self) -> int:
        """How many documents hold one."""
        return int(self._totals[1].sum())

    def count_by(self, field: str) -> list[Group]:
        """Return the counts for each value of a field, the most hits first. A document counts for each of a list's."""
        self._require_fields(field)
        hits = Counter[str]()
        documents = Counter[str]()
        for of_shard in self._shards.ask_all(tallies.totals_by, self._question, field):
            for value, (hit_count, document_count) in of_shard.items():
                hits[value] += hit_count
                documents[value] += document_count
        values = sorted(documents, key=lambda value: (-hits[value], -documents[value], value))
        return [Group(json.loads(value), hits[value], documents[value]) for value in values]

    def page(
        self, limit: int | None = 10, context: int = SPAN_CONTEXT, *, offset: int = 0, documents: bool = False
    ) -> list[Passage]:
        """Return `limit` hits, or all, after the first `offset`. With `documents`, only the first of each counts."""
        ranks = range(self._totals[int(documents)].sum())[whole_number("offset", offset) :]
        ranks = ranks if limit is None else ranks[: whole_number("limit", limit)]
        return self._passages(np.arange(ranks.start, ranks.stop), context, documents)

    def sample(
        self, size: int, context: int = SPAN_CONTEXT, *, seed: int = 0, documents: bool = False
    ) -> list[Passage]:
        """Return `size` different hits, each as likely as any other; or the first hits of so many `documents`."""
        total = int(self._totals[int(documents)].sum())
        chooser = np.random.default_rng(whole_number("seed", seed))
        ranks = chooser.choice(total, min(whole_number("sample", size), total), replace=False)
        return self._passages(np.sort(ranks), context, documents)

    def documents(self) -> Iterator[Document]:
        """Yield the documents in order, holding a few at a time."""
        for holder in range(len(self._shards)):
            ((numbers, _),) = self._shards.ask(tallies.tally, [(holder, self._question)])
            for first in range(0, len(numbers), _DOCUMENTS_AT_ONCE):
                (stored,) = self._shards.ask(Shard.stored, [(holder, numbers[first : first + _DOCUMENTS_AT_ONCE])])
                yield from (Document.of(row, ids, self._question.tokenizer.load()) for row, ids in stored)

    @cached_property
    def _totals(self) -> Ints:
        """(2, shards): the hits and the documents."""
        return np.array(list(self._shards.ask_all(tallies.totals, self._question))).T

    def _passages(self, ranks: Ints, context: int, of_documents: bool) -> list[Passage]:
        context = whole_number("context", context)
        if self._question.term is None:
            raise InputError("there are no passages without a query.\nPass one, or iterate over `documents()`.")
        firsts = np.append(0, np.cumsum(self._totals[int(of_documents)]))
        by_shard = np.split(ranks, np.searchsorted(ranks, firsts[1:-1]))
        requests = [
            (holder, self._question, own - firsts[holder], of_documents)
            for holder, own in enumerate(by_shard)
            if len(own)
        ]
        passages = []
        for place in (place for places in self._shards.ask(tallies.places, requests) for place in places):
            document, position = self._index.excerpt_at(place.position, place.length + context)
            if place.char_start is None:
                passages.append(document.passage(position, place.length, context))
            else:
                passages.append(document.text_passage(place.char_start, place.length, context))
        return passages

    def _require_fields(self, *fields: str) -> None:
        """A mistyped field would select nothing, and say nothing."""
        known: set[str] = set()
        for holder in range(len(self._shards)):
            if not (missing := frozenset(fields) - known):
                return
            known.update(*self._shards.ask(tallies.field_names, [(holder, missing)]))
        if missing := frozenset(fields) - known:
            raise InputError(
                f"no document of the index {self._index.name!r} has a field {min(missing)!r}.\n"
                f"{suggest(min(missing), known)}"
            )


def whole_number(name: str, value: object) -> int:
    """Return the argument `name` of a query. Refuse any but a whole number from 0 up."""
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} cannot be {value!r:.40}.\nPass a whole number from 0 up.")
    return int(value)
