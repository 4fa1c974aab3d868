"""The compiled searches, as questions for one shard. None changes its arguments."""

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram import suffix_search as kernels
from spanwise.tasks.gim.ngram.shard import Shard


def narrowed(shard: Shard, low: Ints, high: Ints, depth: Ints, tokens: Ints) -> tuple[Ints, Ints]:
    low, high = low.copy(), high.copy()
    kernels.narrow(shard.array, np.flatnonzero(low < high), low, high, depth, tokens)
    return low, high


def count_followed(shard: Shard, low: Ints, high: Ints, rows: Ints, depth: Ints, tokens: Ints) -> Ints:
    """Count the occurrences of each of `rows` that its token follows."""
    first, last = low[rows], high[rows]
    kernels.narrow(shard.array, np.flatnonzero(first < last), first, last, depth, tokens)
    return last - first


def count_queries(shard: Shard, text: Ints, starts: Ints, stops: Ints) -> Ints:
    return kernels.count_queries(shard.array, text, starts, stops)


def continuations(shard: Shard, low: Ints, high: Ints, depth: Ints) -> Ints:
    return kernels.continuations(shard.array, low, high, depth)


def frequent(shard: Shard, low: Ints, high: Ints, depth: Ints, parts: int) -> tuple[Ints, Ints]:
    return kernels.frequent(shard.array, low, high, depth, parts)


def longest_matches(shard: Shard, text: Ints, end_of_text: int, start: int) -> list[Ints]:
    return [column[start:] for column in kernels.longest_matches(shard.array, text, end_of_text)]


def longest_suffix(shard: Shard, context: Ints) -> tuple[int, int, int]:
    return kernels.longest_suffix(shard.array, context, 0, 0, shard.size)
