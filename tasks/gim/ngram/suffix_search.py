"""Searches in one suffix array.

An interval `[low, high)` at `depth` holds the ranks of the suffixes that share their first `depth` tokens, so it is
sorted by the token at that depth. Every shard ends with the end-of-text token, and no search goes on past one.
"""

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.compiled import compiled, inlined
from spanwise.tasks.gim.ngram.shard import SuffixArray

# A binary search waits on two cache misses a step. Stepping this many searches in turn lets the misses overlap.
_LANES = 128
# Matches up to this long are searched at all positions side by side; longer ones are rare, and are walked.
_SHORT = 8


@inlined
def _start(array: SuffixArray, rank: int) -> int:
    return int(np.int64(array.suffixes[np.uint64(rank)] >> np.uint64(array.shift)))


@inlined
def _bucket(array: SuffixArray, token: int) -> int:
    return int(np.int64(array.buckets[min(token, len(array.buckets) - 1)] >> np.uint64(array.shift)))


@inlined
def _token(array: SuffixArray, position: int) -> int:
    # Clamped, so that a damaged file gives a wrong answer for `verify` to explain, and never a crash.
    return int(np.int64(array.tokens[min(np.uint64(position), np.uint64(len(array.tokens) - 1))]))


@compiled
def narrow(array: SuffixArray, rows: Ints, low: Ints, high: Ints, depth: Ints, token: Ints) -> None:
    """For each of `rows`, shrink its interval in place to the suffixes that go on with its token."""
    # Lane 2k finds a row's first rank with a token of at least t, and lane 2k + 1 of at least t + 1.
    base = np.empty(_LANES, np.int64)
    size = np.empty(_LANES, np.int64)
    offset = np.empty(_LANES, np.int64)
    wanted = np.empty(_LANES, np.int64)
    active = np.empty(_LANES, np.uint64)
    position = np.empty(_LANES, np.int64)
    for first in range(0, len(rows), _LANES // 2):
        count = min(_LANES // 2, len(rows) - first)
        live = 0
        for lane in range(2 * count):
            row = rows[first + lane // 2]
            offset[lane] = depth[row]
            wanted[lane] = token[row] + lane % 2
            base[lane] = low[row]
            size[lane] = high[row] - low[row]
            if depth[row] == 0 and size[lane]:
                base[lane] = _bucket(array, wanted[lane])
                size[lane] = 0
            active[live] = lane
            live += size[lane] > 0
        while live:
            for slot in range(live):
                at = active[slot]
                position[slot] = _start(array, base[at] + (size[at] >> 1)) + offset[at]
            for slot in range(live):
                position[slot] = _token(array, position[slot])
            still = 0
            for slot in range(live):
                at = active[slot]
                less = np.int64(position[slot] < wanted[at])
                base[at] += ((size[at] >> 1) + 1) & -less
                size[at] = (size[at] - less) >> 1
                active[still] = at
                still += size[at] > 0
            live = still
        for pair in range(count):
            row = rows[first + pair]
            low[row] = base[2 * pair]
            high[row] = base[2 * pair + 1]


@inlined
def _compare(array: SuffixArray, position: int, text: Ints, start: int, stop: int) -> int:
    """Return a number below, at or above 0 as the tokens from `position` are below, at or above `text[start:stop]`."""
    difference = 0
    for offset in range(stop - start):
        difference = _token(array, position + offset) - text[np.uint64(start + offset)]
        if difference:
            break
    return difference


@compiled
def count_queries(array: SuffixArray, text: Ints, starts: Ints, stops: Ints) -> Ints:
    """Count each query `text[starts[i]:stops[i]]`, none of them empty. Sorted by first token, they share the cache."""
    counts = np.zeros(len(starts), np.int64)
    low = np.empty(_LANES, np.int64)
    high = np.empty(_LANES, np.int64)
    first = np.empty(_LANES, np.int64)
    equal = np.empty(_LANES, np.int64)
    above = np.empty(_LANES, np.int64)
    active = np.empty(_LANES, np.uint64)
    position = np.empty(_LANES, np.int64)
    second = np.empty(_LANES, np.int64)
    for block in range(0, len(starts), _LANES):
        start = starts[block : block + _LANES]
        stop = stops[block : block + _LANES]
        # The search for a query's first rank passes ranks that equal it and ranks above it. Its last lies between.
        for upper in range(2):
            live = 0
            for lane in range(len(start)):
                if upper:
                    first[lane] = low[lane]
                    low[lane] = max(low[lane], equal[lane] + 1)
                    high[lane] = above[lane]
                else:
                    low[lane] = _bucket(array, text[start[lane]])
                    above[lane] = _bucket(array, text[start[lane]] + 1)
                    single = stop[lane] - start[lane] == 1
                    high[lane], equal[lane] = (low[lane], above[lane] - 1) if single else (above[lane], -1)
                active[live] = lane
                live += low[lane] < high[lane]
            while live:
                for slot in range(live):
                    position[slot] = _start(array, (low[active[slot]] + high[active[slot]]) >> 1)
                for slot in range(live):
                    second[slot] = _token(array, position[slot] + 1)
                still = 0
                for slot in range(live):
                    at = active[slot]
                    middle = (low[at] + high[at]) >> 1
                    difference = second[slot] - text[np.uint64(start[at] + 1)]
                    if difference == 0:
                        difference = _compare(array, position[slot] + 2, text, start[at] + 2, stop[at])
                        if difference == 0:
                            equal[at] = max(equal[at], middle)
                    below = -np.int64(difference < upper)  # A mask, since a branch here is a coin toss.
                    low[at] += (middle + 1 - low[at]) & below
                    high[at] += (middle - high[at]) & ~below
                    above[at] += (middle - above[at]) & -np.int64(difference > 0)
                    active[still] = at
                    still += low[at] < high[at]
                live = still
        for lane in range(len(start)):
            counts[block + lane] = low[lane] - first[lane]
    return counts


@inlined
def _bound(array: SuffixArray, query: Ints, low: int, high: int, depth: int, upper: int) -> int:
    """Return the first rank that goes on with at least `query`, or with more than it if `upper` is 1."""
    while low < high:
        middle = (low + high) >> 1
        if _compare(array, _start(array, middle) + depth, query, 0, len(query)) < upper:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def longest_suffix(array: SuffixArray, text: Ints, length: int, low: int, high: int) -> tuple[int, int, int]:
    """Return the length and interval of the longest suffix of `text` that occurs, given one that does.

    The length doubles until it fails and is then bisected, so the cost follows the answer and not the text.
    """
    too_long = len(text) + 1
    while length + 1 < too_long:
        trial = min(2 * length + 1, (length + too_long) // 2)
        query = text[len(text) - trial :]
        first = _bound(array, query, 0, len(array.tokens), 0, 0)
        last = _bound(array, query, first, len(array.tokens), 0, 1)
        if first < last:
            length = trial
            low = first
            high = last
        else:
            too_long = trial
    return length, low, high


@compiled
def longest_matches(array: SuffixArray, text: Ints, end_of_text: int) -> tuple[Ints, Ints, Ints]:
    """For each prefix `text[:i]`, i from 0 to len(text), return its longest suffix's length and interval."""
    size = len(array.tokens)
    count = len(text)
    length = np.zeros(count + 1, np.int64)
    low = np.zeros(count + 1, np.int64)
    high = np.full(count + 1, size)

    # The interval of n tokens from a start narrows to that of n + 1. Longer matches overwrite shorter ones.
    starts = np.arange(count)
    first = np.zeros(count, np.int64)
    last = np.full(count, size)
    depth = np.empty(count, np.int64)
    token = np.empty(count, np.int64)
    for level in range(_SHORT):
        live = 0
        for start in starts:
            if first[start] < last[start] and start + level < count and text[start + level] != end_of_text:
                depth[start] = level
                token[start] = text[start + level]
                starts[live] = start
                live += 1
        starts = starts[:live]
        narrow(array, starts, first, last, depth, token)
        for start in starts:
            if first[start] < last[start]:
                stop = start + level + 1
                length[stop] = level + 1
                low[stop] = first[start]
                high[stop] = last[start]

    # A long match usually grows by one. When it cannot, the search for a shorter one is remembered, which keeps
    # periodic text linear.
    remembered = dict()  # noqa: C408 - Numba types an empty dict() from its use.
    for end in range(_SHORT + 1, count + 1):
        before = length[end - 1]
        if length[end] < _SHORT or before < _SHORT:
            continue
        lower = _bound(array, text[end - 1 : end], low[end - 1], high[end - 1], before, 0)
        upper = _bound(array, text[end - 1 : end], lower, high[end - 1], before, 1)
        if lower < upper:
            length[end] = before + 1
            low[end] = lower
            high[end] = upper
            continue
        step = (before, low[end - 1], text[end - 1])
        if step not in remembered:
            remembered[step] = longest_suffix(array, text[end - before : end], length[end], low[end], high[end])
        length[end], low[end], high[end] = remembered[step]
    return length, low, high


@compiled
def frequent(array: SuffixArray, low: Ints, high: Ints, depth: Ints, parts: int) -> tuple[Ints, Ints]:
    """Return (row, token) pairs that include every token which fills at least 1/`parts` of its row's interval.

    Such a token's run covers two neighbouring probes when they are half its least length apart.
    """
    room = 0
    for row in range(len(low)):
        room += min(high[row] - low[row], 2 * parts)
    rows = np.empty(room, np.int64)
    tokens = np.empty(room, np.int64)
    filled = 0
    for row in range(len(low)):
        least_run = (high[row] - low[row] + parts - 1) // parts
        previous = -1
        reported = -1
        for rank in range(low[row], high[row], max(1, least_run // 2)):
            token = _token(array, _start(array, rank) + depth[row])
            if token != reported and (token == previous or least_run == 1):
                rows[filled] = row
                tokens[filled] = token
                reported = token
                filled += 1
            previous = token
    return rows[:filled], tokens[:filled]


@compiled
def continuations(array: SuffixArray, low: Ints, high: Ints, depth: Ints) -> Ints:
    """Return (4, entries): each row's distinct continuations as row, token, count, and the position of one.

    It takes one galloping search for each entry, and not one read for each occurrence.
    """
    room = 0
    for row in range(len(low)):
        room += min(high[row] - low[row], len(array.buckets))
    entries = np.empty((room, 4), np.int64)
    filled = 0
    for row in range(len(low)):
        first = low[row]
        offset = depth[row]
        while first < high[row] and filled < room:
            position = _start(array, first) + offset
            token = _token(array, position)
            step = 1
            while first + step < high[row] and _token(array, _start(array, first + step) + offset) == token:
                step *= 2
            end = first + step // 2 + 1
            limit = min(first + step, high[row])
            while end < limit:
                middle = (end + limit) >> 1
                if _token(array, _start(array, middle) + offset) == token:
                    end = middle + 1
                else:
                    limit = middle
            entries[filled, 0] = row
            entries[filled, 1] = token
            entries[filled, 2] = end - first
            entries[filled, 3] = position
            filled = filled + 1
            first = end
    return entries[:filled].T
