"""One shard of an index, memory-mapped."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.arrays import Ints, Tokens, map_packed
from spanwise.storage.commits import Output
from spanwise.tasks.ngram.texts import Texts


class SuffixArray(NamedTuple):
    """A shard as the kernels take it. The entries of `suffixes` and `buckets` are their words shifted by `shift`."""

    tokens: Tokens
    suffixes: NDArray[np.uint64]
    buckets: NDArray[np.uint64]
    shift: int


class Shard(Texts):
    def __init__(self, output: Output, offset: int) -> None:
        """offset: the position in the whole corpus of the shard's first token."""
        super().__init__(output)
        self.offset = offset
        self.size: int = output.summary["tokens"] + output.summary["documents"]

    @cached_property
    def array(self) -> SuffixArray:
        suffixes, shift = map_packed(self.output.local("suffixes.npy"))
        buckets, _ = map_packed(self.output.local("buckets.npy"))
        return SuffixArray(self.tokens, suffixes, buckets, shift)

    def positions(self, ranks: Ints | slice) -> Ints:
        """Return where in the shard the suffixes of these ranks start."""
        return (self.array.suffixes[ranks] >> np.uint64(self.array.shift)).astype(np.int64)

    def token_counts(self) -> Ints:
        firsts: Ints = (self.array.buckets >> np.uint64(self.array.shift)).astype(np.int64)
        return firsts[1:] - firsts[:-1]

    def find(self, query: list[int]) -> range:
        """Return the ranks of the suffixes that start with `query`.

        This is `bisect`, not a kernel: one search takes microseconds either way, and loading Numba takes a second.
        """
        if not query:
            return range(self.size)
        tokens, suffixes, buckets, shift = self.array
        low, high = (buckets.item(token) >> shift for token in (query[0], query[0] + 1))
        if len(query) == 1:
            return range(low, high)
        view, length, ranks = tokens.data, len(query), range(self.size)

        def prefix(rank: int) -> list[int]:
            start = suffixes.item(rank) >> shift
            return view[start : start + length].tolist()

        low = bisect_left(ranks, query, low, high, key=prefix)
        if low == high or prefix(low) != query:
            return range(0)
        return range(low, bisect_right(ranks, query, low, high, key=prefix))
