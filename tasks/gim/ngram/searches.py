"""The compiled searches, as questions for one shard. None changes its arguments."""

from collections.abc import Iterator

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram import suffix_search
from spanwise.tasks.gim.ngram.shard import Shard


def narrowed(shard: Shard, low: Ints, high: Ints, depth: Ints, tokens: Ints) -> tuple[Ints, Ints]:
    """Return each row's interval, cut down to the suffixes that go on with its token."""
    low = low.copy()
    high = high.copy()
    suffix_search.narrow(shard.array, np.flatnonzero(low < high), low, high, depth, tokens)
    return low, high


def count_followed(shard: Shard, low: Ints, high: Ints, rows: Ints, depth: Ints, tokens: Ints) -> Ints:
    """Count the occurrences of each of `rows` that its token follows."""
    first = low[rows]
    last = high[rows]
    suffix_search.narrow(shard.array, np.flatnonzero(first < last), first, last, depth, tokens)
    return last - first


def count_queries(shard: Shard, text: Ints, starts: Ints, stops: Ints) -> Ints:
    """Return how often each `text[starts[i]:stops[i]]` occurs."""
    return suffix_search.count_queries(shard.array, text, starts, stops)


def continuations(shard: Shard, low: Ints, high: Ints, depth: Ints) -> Ints:
    """Return (4, entries): each interval's distinct next tokens, as row, token, count and one position."""
    return suffix_search.continuations(shard.array, low, high, depth)


def children(shard: Shard, low: Ints, high: Ints, depth: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Split intervals by the token at `depth`. Return each part's row, token, low and high, in order."""
    rows, tokens, counts, _ = continuations(shard, low, high, np.full(len(low), depth))
    ends = np.cumsum(counts) + (high - np.cumsum(high - low))[rows]
    return rows, tokens, ends - counts, ends


def frequent(shard: Shard, low: Ints, high: Ints, depth: Ints, parts: int) -> tuple[Ints, Ints]:
    """Return (row, token) pairs that include every token with 1/`parts` of its row's occurrences."""
    return suffix_search.frequent(shard.array, low, high, depth, parts)


def longest_matches(shard: Shard, text: Ints, end_of_text: int, start: int) -> list[Ints]:
    """Return the length, low and high of the longest match of each prefix `text[:i]`, from `start` on."""
    return [column[start:] for column in suffix_search.longest_matches(shard.array, text, end_of_text)]


def longest_suffix(shard: Shard, context: Ints) -> tuple[int, int, int]:
    """Return the length, low and high of the longest suffix of `context` that occurs."""
    return suffix_search.longest_suffix(shard.array, context, 0, 0, shard.size)


def blocks(sizes: Ints, limit: int) -> Iterator[slice]:
    """Split rows into runs whose sizes add up to about `limit` or less."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // limit)) + 1
    bounds = [0, *cuts.tolist(), len(sizes)]
    return map(slice, bounds, bounds[1:])
