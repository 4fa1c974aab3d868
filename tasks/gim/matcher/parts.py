"""What the two kinds of fuzzy index share: the positions that a part covers, and the neighbours that it finds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.storage.workspace.commits import Output

RUN_TOKENS = 2048


@dataclass(frozen=True)
class QuantiserSummary:
    lists: int


@dataclass(frozen=True)
class FuzzyPartSummary:
    shard: str  # The key of the unit of the corpus whose positions it holds.
    positions: int


# Each part with the position in the corpus at which its unit starts.
PlacedParts = Sequence[tuple[Output[FuzzyPartSummary], int]]


@dataclass(frozen=True)
class Neighbours:
    """(queries, neighbours) each, nearest first. One that was not found has a similarity of minus infinity."""

    similarity: Vectors
    positions: Ints  # In the corpus, of the token after the neighbour.
    tokens: Ints

    def take(self, columns: Ints) -> Neighbours:
        """Return each query's neighbours at `columns`, which is (queries, any)."""
        return Neighbours(*(np.take_along_axis(values, columns, axis=1) for values in vars(self).values()))

    def by_token(self) -> Neighbours:
        """Return each query's neighbours in order of their next tokens."""
        return self.take(np.argsort(self.tokens, axis=1, kind="stable"))


def nearest(results: Iterable[Neighbours], count: int) -> Neighbours:
    """Return each query's `count` nearest over all `results`. Of equally near ones, the earlier result's come first."""

    def merge(best: Neighbours, more: Neighbours) -> Neighbours:
        both = Neighbours(*map(np.hstack, zip(vars(best).values(), vars(more).values(), strict=True)))
        return both.take(np.argsort(-both.similarity, axis=1, kind="stable")[:, :count])

    return reduce(merge, results)


def covered_runs(size: int, fraction: float) -> list[tuple[int, int]]:
    """Return the starts and stops of evenly spread runs that cover about `fraction` of so many tokens."""
    count = math.ceil(size / RUN_TOKENS)
    wanted = min(count, max(1, round(fraction * count)))
    starts = (number * count // wanted * RUN_TOKENS for number in range(wanted))
    return [(start, min(start + RUN_TOKENS, size)) for start in starts]


def lists_for(positions: int) -> int:
    """Return how many inverted lists suit so many positions: a power of two near their square root."""
    return 1 << min(14, max(0, round(np.log2(positions) / 2)))
