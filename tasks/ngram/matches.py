"""Matches over all the shards of an index, merged so that the sharding cannot be told from the answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.arrays import Ints
from spanwise.tasks.ngram import kernels
from spanwise.tasks.ngram.shard import Shard

# The most intervals, or candidate tokens, that a step holds at once.
BLOCK_ENTRIES = 1 << 20
# The first round looks for tokens with an eighth of the occurrences, and each later one for an eighth of that.
_PARTS = 8


@dataclass(frozen=True)
class Matches:
    """A row is a matched n-gram. `low` and `high` are (shards, rows): its interval in each shard, maybe empty."""

    shards: Sequence[Shard]
    length: Ints
    low: Ints
    high: Ints

    @classmethod
    def longest(cls, shards: Sequence[Shard], length: Ints, low: Ints, high: Ints) -> Matches:
        """Keep, from each shard's own longest matches, those that no other shard beats."""
        best = length.max(axis=0)
        return cls(shards, best, low, np.where(length == best, high, low))

    @classmethod
    def everywhere(cls, shards: Sequence[Shard], wanted: NDArray[np.bool_]) -> Matches:
        """Return the empty n-gram in the rows that are `wanted`, and no match in the others."""
        high = np.outer([shard.size for shard in shards], wanted)
        return cls(shards, np.zeros(len(wanted), np.int64), np.zeros_like(high), high)

    @classmethod
    def join(cls, parts: Sequence[Matches]) -> Matches:
        columns = zip(*((part.length, part.low, part.high) for part in parts), strict=True)
        return cls(parts[0].shards, *(np.concatenate(column, axis=-1) for column in columns))

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, rows: Ints) -> Matches:
        return Matches(self.shards, self.length[rows], self.low.take(rows, axis=1), self.high.take(rows, axis=1))

    def counts(self) -> Ints:
        return np.asarray((self.high - self.low).sum(axis=0))

    def followed_by(self, tokens: Ints) -> Matches:
        """Return each row's n-gram with its token added."""
        low, high = self.low.copy(), self.high.copy()
        for shard, first, last in zip(self.shards, low, high, strict=True):
            kernels.narrow(shard.array, np.flatnonzero(first < last), first, last, self.length, tokens)
        return Matches(self.shards, self.length + 1, low, high)

    def examples(self) -> Ints:
        """Return the corpus position at which one occurrence of each row starts, or -1."""
        present = self.low < self.high
        holder, positions = np.where(present.any(axis=0), present.argmax(axis=0), -1), np.full(len(self), -1)
        for number in np.unique(holder[holder >= 0]):
            shard, rows = self.shards[number], np.flatnonzero(holder == number)
            positions[rows] = shard.offset + shard.positions(self.low[number, rows])
        return positions

    def continuations(self, vocabulary: int) -> tuple[Ints, Ints, Ints, Ints]:
        """Return every token that follows each row, in order, with its count and one corpus position.

        The first array is the bounds of each row's entries in the other three.
        """
        merged = np.empty((3, 0), np.int64)
        for shard, low, high in zip(self.shards, self.low, self.high, strict=True):  # One at a time, to bound memory.
            rows, tokens, counts, places = kernels.continuations(shard.array, low, high, self.length)
            both = np.hstack([merged, [rows * vocabulary + tokens, counts, places + shard.offset]])
            both = both.take(np.argsort(both[0], kind="stable"), axis=1)
            firsts = np.flatnonzero(np.diff(both[0], prepend=-1))
            merged = np.stack([both[0, firsts], np.add.reduceat(both[1], firsts), both[2, firsts]])
        rows, tokens = np.divmod(merged[0], vocabulary)
        return np.searchsorted(rows, np.arange(len(self) + 1)), tokens, merged[1], merged[2]

    def most_frequent(self) -> Ints:
        """Return the token that most often follows each row; of equals, the lowest.

        A token with a share of at least 1/k of all occurrences has that share in some shard, where about 2k probes
        find it. So a row is settled once its best candidate has such a share, without reading every continuation.
        """
        best = np.empty(len(self), np.int64)
        rows, parts = np.arange(len(self)), _PARTS
        while len(rows):
            # Flat distributions are costly, and the same few come up again and again.
            distinct, copies = self[rows].distinct() if parts > _PARTS else (rows, rows)
            matches = self[rows[distinct]]
            tokens, counts = matches._best_candidates(parts)
            best[rows] = tokens[copies]
            rows, parts = rows[(counts * parts < matches.counts())[copies]], parts * _PARTS
        return best

    def _best_candidates(self, parts: int) -> tuple[Ints, Ints]:
        tokens, counts = np.zeros(len(self), np.int64), np.zeros(len(self), np.int64)
        for block in _blocks(np.minimum(self.high - self.low, 2 * parts).sum(axis=0), 4 * BLOCK_ENTRIES):
            found = [
                kernels.frequent(shard.array, low[block], high[block], self.length[block], parts)
                for shard, low, high in zip(self.shards, self.low, self.high, strict=True)
            ]
            pairs = np.sort(np.concatenate([(rows + block.start) << 32 | token for rows, token in found]))
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            rows, candidates, totals = pairs >> 32, pairs & 0xFFFFFFFF, np.zeros(len(pairs), np.int64)
            depth = self.length[rows]
            for shard, low, high in zip(self.shards, self.low, self.high, strict=True):
                first, last = low[rows], high[rows]
                kernels.narrow(shard.array, np.flatnonzero(first < last), first, last, depth, candidates)
                totals += last - first
            np.maximum.at(counts, rows, totals)
            winners = np.flatnonzero(totals == counts[rows])
            winners = winners[np.diff(rows[winners], prepend=-1) > 0]
            tokens[rows[winners]] = candidates[winners]
        return tokens, counts

    def distinct(self) -> tuple[Ints, Ints]:
        """Return one row for each different n-gram, and for each row the index of its own among those."""
        starts = np.unique(self.examples(), return_inverse=True)[1]
        _, distinct, copies = np.unique(starts << 32 | self.length, return_index=True, return_inverse=True)
        return distinct, copies


def match_prefixes(shards: Sequence[Shard], text: Ints, end_of_text: int) -> Iterator[Matches]:
    """Yield, a block at a time, the longest match of each prefix `text[:i]`, for i from 0 to len(text)."""
    done, reach = 0, 0
    while done <= len(text):
        # No match can start before the last one did, so that is all the context that a block needs.
        start, stop = max(0, done - 1 - reach), min(len(text) + 1, done + max(1, BLOCK_ENTRIES // len(shards)))
        found = np.empty((3, len(shards), stop - done), np.int64)
        for number, shard in enumerate(shards):
            columns = kernels.longest_matches(shard.array, text[start : stop - 1], end_of_text)
            found[:, number] = [column[done - start :] for column in columns]
        matches = Matches.longest(shards, *found)
        done, reach = stop, int(matches.length[-1])
        yield matches


def match_context(shards: Sequence[Shard], context: Ints, end_of_text: int) -> Matches:
    """Return the one row for the longest suffix of `context` that occurs."""
    ends = np.flatnonzero(context == end_of_text)
    context = context[ends[-1] + 1 :] if len(ends) else context
    found = np.array([kernels.longest_suffix(shard.array, context, 0, 0, shard.size) for shard in shards])
    return Matches.longest(shards, *np.ascontiguousarray(found.T[:, :, None]))


def _blocks(sizes: Ints, limit: int) -> Iterator[slice]:
    """Split rows into runs whose sizes add up to about `limit` or less."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // limit)) + 1
    bounds = [0, *cuts.tolist(), len(sizes)]
    return map(slice, bounds, bounds[1:])
