"""Matches over all the shards of an index, merged so that the sharding cannot be told from the answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram import searches
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.shards import Shards

# The most intervals, or candidate tokens, that a step holds at once.
BLOCK_ENTRIES = 1 << 20
# The first round looks for tokens with an eighth of the occurrences, and each later one for an eighth of that.
_PARTS = 8


@dataclass(frozen=True)
class Matches:
    """A row is a matched n-gram. `low` and `high` are (shards, rows): its interval in each shard, maybe empty."""

    shards: Shards
    length: Ints
    low: Ints
    high: Ints

    @classmethod
    def longest(cls, shards: Shards, length: Ints, low: Ints, high: Ints) -> Matches:
        """Keep, from each shard's own longest matches, those that no other shard beats."""
        best = length.max(axis=0)
        return cls(shards, best, low, np.where(length == best, high, low))

    @classmethod
    def everywhere(cls, shards: Shards, wanted: NDArray[np.bool_]) -> Matches:
        """Return the empty n-gram in the rows that are `wanted`, and no match in the others."""
        high = np.outer([shard.size for shard in shards], wanted)
        return cls(shards, np.zeros(len(wanted), np.int64), np.zeros_like(high), high)

    @classmethod
    def join(cls, parts: Sequence[Matches]) -> Matches:
        """Return the rows of `parts`, one after the other."""
        columns = zip(*((part.length, part.low, part.high) for part in parts), strict=True)
        return cls(parts[0].shards, *(np.concatenate(column, axis=-1) for column in columns))

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, rows: Ints) -> Matches:
        return Matches(self.shards, self.length[rows], self.low.take(rows, axis=1), self.high.take(rows, axis=1))

    def counts(self) -> Ints:
        """Return each row's occurrences, over all shards."""
        return np.asarray((self.high - self.low).sum(axis=0))

    def followed_by(self, tokens: Ints) -> Matches:
        """Return each row's n-gram with its token added."""
        low = self.low.copy()
        high = self.high.copy()
        holders = self._holders()
        arguments = ((number, low[number], high[number], self.length, tokens) for number in holders)
        for number, bounds in zip(holders, self.shards.ask(searches.narrowed, arguments), strict=True):
            low[number], high[number] = bounds
        return Matches(self.shards, self.length + 1, low, high)

    def extended(self, allowed: NDArray[np.bool_], least: int) -> Matches:
        """Return, in order, each row's n-gram with each `allowed` token that follows it `least` times or more.

        All rows must have one length, and some must occur.
        """
        holders = self._holders()
        arguments = ((number, self.low[number], self.high[number], int(self.length[0])) for number in holders)
        by_shard = list(self.shards.ask(searches.children, arguments))
        holder = np.repeat(holders, [len(rows) for rows, *_ in by_shard])
        rows, tokens, low, high = map(np.concatenate, zip(*by_shard, strict=True))
        keys = rows * len(allowed) + tokens
        order = np.argsort(keys, kind="stable")
        is_first = np.diff(keys[order], prepend=-1) > 0
        firsts = np.flatnonzero(is_first)
        kept = (np.add.reduceat((high - low)[order], firsts) >= least) & allowed[tokens[order[firsts]]]
        ngram = np.cumsum(is_first) - 1
        entries = order[kept[ngram]]
        columns = (np.cumsum(kept) - 1)[ngram[kept[ngram]]]
        bounds = np.zeros((2, len(self.shards), np.count_nonzero(kept)), np.int64)
        bounds[:, holder[entries], columns] = low[entries], high[entries]
        return Matches(self.shards, np.full(bounds.shape[2], self.length[0] + 1), *bounds)

    def examples(self) -> Ints:
        """Return the corpus position at which one occurrence of each row starts, or -1."""
        present = self.low < self.high
        holder = np.where(present.any(axis=0), present.argmax(axis=0), -1)
        positions = np.full(len(self), -1)
        rows = {number: np.flatnonzero(holder == number) for number in np.unique(holder[holder >= 0]).tolist()}
        by_shard = self.shards.ask(
            Shard.positions, ((number, self.low[number, in_shard]) for number, in_shard in rows.items())
        )
        for (number, in_shard), starts in zip(rows.items(), by_shard, strict=True):
            positions[in_shard] = self.shards[number].offset + starts
        return positions

    def continuations(self, vocabulary: int) -> tuple[Ints, Ints, Ints, Ints]:
        """Return every token that follows each row, in order, with its count and one corpus position.

        The first array is the bounds of each row's entries in the other three.
        """
        merged = np.empty((3, 0), np.int64)
        holders = self._holders()
        arguments = ((number, self.low[number], self.high[number], self.length) for number in holders)
        # Merged one at a time, to bound memory.
        for number, of_shard in zip(holders, self.shards.ask(searches.continuations, arguments), strict=True):
            rows, tokens, counts, places = of_shard
            both = np.hstack([merged, [rows * vocabulary + tokens, counts, places + self.shards[number].offset]])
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
        rows = np.arange(len(self))
        parts = _PARTS
        while len(rows):
            # Flat distributions are costly, and the same few come up again and again.
            distinct, copies = self[rows].distinct() if parts > _PARTS else (rows, rows)
            matches = self[rows[distinct]]
            tokens, counts = matches._best_candidates(parts)
            best[rows] = tokens[copies]
            rows = rows[(counts * parts < matches.counts())[copies]]
            parts = parts * _PARTS
        return best

    def _best_candidates(self, parts: int) -> tuple[Ints, Ints]:
        tokens = np.zeros(len(self), np.int64)
        counts = np.zeros(len(self), np.int64)
        for block in searches.blocks(np.minimum(self.high - self.low, 2 * parts).sum(axis=0), 4 * BLOCK_ENTRIES):
            bounds = [(number, self.low[number, block], self.high[number, block]) for number in range(len(self.shards))]
            bounds = [(number, low, high) for number, low, high in bounds if number == 0 or (low < high).any()]
            by_shard = self.shards.ask(
                searches.frequent, ((*of_shard, self.length[block], parts) for of_shard in bounds)
            )
            pairs = np.sort(np.concatenate([rows << 32 | token for rows, token in by_shard]))
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            within = pairs >> 32
            candidates = pairs & 0xFFFFFFFF
            rows = within + block.start
            totals = np.zeros(len(pairs), np.int64)
            arguments = within, self.length[rows], candidates
            for of_shard in self.shards.ask(searches.count_followed, ((*of_shard, *arguments) for of_shard in bounds)):
                totals += of_shard
            np.maximum.at(counts, rows, totals)
            winners = np.flatnonzero(totals == counts[rows])
            winners = winners[np.diff(rows[winners], prepend=-1) > 0]
            tokens[rows[winners]] = candidates[winners]
        return tokens, counts

    def _holders(self) -> list[int]:
        """Return the numbers of the shards in which any row occurs."""
        return list(np.flatnonzero((self.low < self.high).any(axis=1)).tolist())

    def distinct(self) -> tuple[Ints, Ints]:
        """Return one row for each different n-gram, and for each row the index of its own among those."""
        starts = np.unique(self.examples(), return_inverse=True)[1]
        _, distinct, copies = np.unique(starts << 32 | self.length, return_index=True, return_inverse=True)
        return distinct, copies


def match_prefixes(shards: Shards, text: Ints, end_of_text: int) -> Iterator[Matches]:
    """Yield, a block at a time, the longest match of each prefix `text[:i]`, for i from 0 to len(text)."""
    done = 0
    reach = 0
    while done <= len(text):
        # No match can start before the last one did, so that is all the context that a block needs.
        start = max(0, done - 1 - reach)
        stop = min(len(text) + 1, done + max(1, BLOCK_ENTRIES // len(shards)))
        by_shard = np.empty((3, len(shards), stop - done), np.int64)
        arguments = text[start : stop - 1], end_of_text, done - start
        for number, columns in enumerate(shards.ask_all(searches.longest_matches, *arguments)):
            by_shard[:, number] = columns
        matches = Matches.longest(shards, *by_shard)
        done = stop
        reach = int(matches.length[-1])
        yield matches


def match_context(shards: Shards, context: Ints, end_of_text: int) -> Matches:
    """Return the one row for the longest suffix of `context` that occurs."""
    ends = np.flatnonzero(context == end_of_text)
    context = context[ends[-1] + 1 :] if len(ends) else context
    by_shard = np.array(list(shards.ask_all(searches.longest_suffix, context)))
    return Matches.longest(shards, *np.ascontiguousarray(by_shard.T[:, :, None]))
