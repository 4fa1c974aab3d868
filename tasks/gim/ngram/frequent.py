"""The most frequent n-grams of an index, exactly, by branch and bound over its suffix arrays.

No n-gram is more frequent than its prefix. So a prefix is dropped once it is rarer than the last of the best n-grams
that are known, and the counts of a sample give such a bound from the start.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm, keyed
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.ngram import searches
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.tasks.gim.ngram.matches import BLOCK_ENTRIES, Matches
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.spelling import spelling_of
from spanwise.tasks.rows import Row

COUNTING = Algorithm("finding frequent n-grams", 1)

_SAMPLED = 50_000
_MOST_SAMPLED_TOKENS = 4_000_000
_MOST_RANGES = 256
# Until there is a bound, every prefix survives, so only a few are followed at a time.
_UNBOUNDED_ENTRIES = 1 << 10


@keyed("length top skip_punctuation")
@dataclass(frozen=True)
class NgramQuery:
    """The `top` n-grams of `length` tokens. With `skip_punctuation`, each token must have a letter or a digit."""

    length: int
    top: int
    skip_punctuation: bool = False


@dataclass(frozen=True)
class SearchPlan:
    """Each wanted n-gram occurs `least` times or more. Range i has the first tokens from `bounds[i]` to the next."""

    least: int
    bounds: list[int]


@dataclass(frozen=True)
class Ngrams:
    """N-grams by falling count, and then by their token ids."""

    tokens: Ints  # (n-grams, length)
    counts: Ints

    def joined(self, later: Ngrams, top: int) -> Ngrams:
        """Return the `top` of these and of n-grams whose token ids come `later`."""
        counts = np.concatenate([self.counts, later.counts])
        best = np.argsort(-counts, kind="stable")[:top]
        return Ngrams(np.concatenate([self.tokens, later.tokens])[best], counts[best])

    @staticmethod
    def none(length: int) -> Ngrams:
        """Return no n-grams."""
        return Ngrams(np.empty((0, length), np.int64), np.empty(0, np.int64))


def plan_search(pinned: PinnedIndex, query: NgramQuery, range_tokens: int, _: Attempt) -> SearchPlan:
    """Bound the counts from evenly spread n-grams, and cut the first tokens into ranges of equal frequency."""
    index = pinned.open()
    size = index.token_count + index.document_count
    sampled = min(max(_SAMPLED, 4 * query.top), _MOST_SAMPLED_TOKENS // query.length, size)
    sample = _windows(index, np.arange(sampled) * size // sampled, query.length)
    distinct = {*map(tuple, sample[_allowed(index, query)[sample].all(axis=1)].tolist())}
    counts = np.sort(index.count_many(distinct))
    least = int(counts[-query.top]) if len(counts) >= query.top else 1

    ranges = min(math.ceil(size / range_tokens), _MOST_RANGES)
    cuts = np.searchsorted(np.cumsum(index.token_counts), np.arange(1, ranges) * size // ranges)
    return SearchPlan(least, sorted({0, *cuts.tolist(), index.vocabulary}))


def write_range(pinned: PinnedIndex, query: NgramQuery, least: int, first_tokens: range, attempt: Attempt) -> None:
    """Write `most_frequent` of one range."""
    found = most_frequent(pinned.open(), query, least, first_tokens)
    attempt.write_array("ngrams.npy", np.column_stack([found.counts, found.tokens]))


def most_frequent(index: Index, query: NgramQuery, least: int, first_tokens: range) -> Ngrams:
    """Return the best n-grams that start with one of `first_tokens` and occur `least` times or more."""
    allowed = _allowed(index, query)
    firsts = np.array(first_tokens)[allowed[first_tokens]]
    best = Ngrams.none(query.length)
    # Depth first and in order of token ids, so an n-gram that only ties with the last of the best comes too late.
    stack = [Matches.everywhere(index.shards, np.ones(len(firsts), bool)).followed_by(firsts)]
    while stack:
        prefixes = stack.pop()
        prefixes = prefixes[np.flatnonzero(prefixes.counts() >= least)]
        if not len(prefixes):
            continue
        if prefixes.length[0] == query.length:
            leaders = prefixes[np.argsort(-prefixes.counts(), kind="stable")[: query.top]]
            best = best.joined(Ngrams(_windows(index, leaders.examples(), query.length), leaders.counts()), query.top)
            least = int(best.counts[-1]) + 1 if len(best.counts) == query.top else least
            continue
        entries = np.minimum(prefixes.high - prefixes.low, index.vocabulary).sum(axis=0)
        limit = _UNBOUNDED_ENTRIES if least == 1 else max(1, BLOCK_ENTRIES // len(index.shards))
        stop = next(searches.blocks(entries, limit)).stop
        stack += [prefixes[np.arange(stop, len(prefixes))], prefixes[np.arange(stop)].extended(allowed, least)]
    return best


def ngram_rows(index: Index, query: NgramQuery, ranges: Iterable[Output]) -> list[Row]:
    """Return the best n-grams of all the ranges, which are in order, as rows of `top_ngrams`."""
    best = Ngrams.none(query.length)
    for output in ranges:
        stored = output.read_array("ngrams.npy")
        best = best.joined(Ngrams(stored[:, 1:], stored[:, 0]), query.top)
    return [
        {"length": query.length, "rank": rank, "text": _text(index, tokens), "count": count, "token_ids": tokens}
        for rank, (tokens, count) in enumerate(zip(best.tokens.tolist(), best.counts.tolist(), strict=True), 1)
    ]


def _text(index: Index, tokens: list[int]) -> str:
    text = index.tokenizer.decode(tokens)
    spelling = spelling_of(index.stored_tokenizer) if "\N{REPLACEMENT CHARACTER}" in text else None
    return spelling.text(tokens) if spelling else text


def _allowed(index: Index, query: NgramQuery) -> NDArray[np.bool_]:
    """Return (vocabulary,): whether an n-gram may hold each token."""
    allowed = np.ones(index.vocabulary, bool)
    allowed[index.end_of_text] = False
    if query.skip_punctuation:
        texts = (index.tokenizer.decode([token]) for token in range(index.vocabulary))
        allowed &= [any(map(str.isalnum, text)) for text in texts]
    return allowed


def _windows(index: Index, positions: Ints, length: int) -> Ints:
    """Return (positions, length): the tokens from each position in the corpus. A shard's last is repeated."""
    holder = np.searchsorted([shard.offset for shard in index.shards], positions, side="right") - 1
    holders = np.unique(holder).tolist()
    windows = np.empty((len(positions), length), np.int64)
    answers = index.shards.ask(_shard_windows, ((each, positions[holder == each], length) for each in holders))
    for each, of_shard in zip(holders, answers, strict=True):
        windows[holder == each] = of_shard
    return windows


def _shard_windows(shard: Shard, positions: Ints, length: int) -> Ints:
    return shard.tokens.take(positions[:, None] - shard.offset + np.arange(length), mode="clip").astype(np.int64)
