"""Sorting one range of a text's suffixes, in memory that follows the range and not the text.

A suffix is a 64-bit word: its position, under a key. A group of suffixes that agree up to some depth is given keys
and sorted, and each run of equal keys is a deeper group. A key is either the next tokens, or how far the suffix agrees
with one of its group, the pivot. The second kind passes a repeat in one round, however long it is.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.tasks.compiled import compiled, inlined, prefetch, trailing_zeros

_POSITION = (1 << 32) - 1
# A pivot's key is 0. That of another suffix is this less their agreement, and negative if the suffix is the smaller.
_FAR = (1 << 31) - 1
# NumPy's sort, which uses SIMD, takes the groups that repay a call from Python. The smallest need no keys.
_LARGE = 128
_FEW = 3
# Long agreements are remembered at every position that is a multiple of this.
_STRIDE = 128
_REMEMBERED = 1 << 19
# A splitter is chosen among so many suffixes, by so many of their tokens.
_SAMPLES = 256
_SAMPLED_TOKENS = 128
_BLOCK = 1 << 20
# The tokens of so many suffixes are asked for before their turn, so that small runs do not wait for memory one by one.
_AHEAD = 24


class _Text(NamedTuple):
    tokens: Tokens
    octets: NDArray[np.uint64]  # The eight bytes from each token on, as far as there are eight.
    width: int  # The tokens in a key.
    bits: int  # The bits of each.
    memory: Ints  # A row is two positions, and the length that they share.


def choose_splitters(tokens: Tokens, vocabulary: int, ranges: int) -> list[int]:
    """Return the positions of the suffixes that cut the order into about equal `ranges`."""
    sample = np.random.default_rng(0).integers(len(tokens), size=_SAMPLES * ranges)
    openings = tokens.take(sample[:, None] + np.arange(_SAMPLED_TOKENS), mode="clip").astype(">u4")
    words = np.unique(sample[np.argsort(openings.view(f"S{4 * _SAMPLED_TOKENS}")[:, 0])][_SAMPLES::_SAMPLES])
    return list(_sorted(_text(tokens, vocabulary), words, -1).tolist())


def sort_range(tokens: Tokens, vocabulary: int, first: int | None, stop: int | None) -> NDArray[np.uint32]:
    """Return, in order, the suffixes from the one at position `first` up to the one at `stop`. None is no bound."""
    text = _text(tokens, vocabulary)
    low, high = (-1 if bound is None else bound for bound in (first, stop))
    blocks = range(0, len(tokens), _BLOCK)
    found = np.empty(_BLOCK, np.int64)
    words = np.concatenate([found[: _between(text, low, high, start, found)].copy() for start in blocks])
    return _sorted(text, words)


def _text(tokens: Tokens, vocabulary: int) -> _Text:
    bits = vocabulary.bit_length()
    tokens = tokens.view()
    tokens.flags.writeable = False  # As a mapped file is, so that one compilation serves both.
    count = max(0, len(tokens) + 1 - 8 // tokens.itemsize)
    octets = np.ndarray((count,), "<u8", tokens.data, strides=(tokens.itemsize,))
    memory = np.zeros((min(_REMEMBERED, 1 << len(tokens).bit_length()), 3), np.int64)
    return _Text(tokens, octets, 32 // bits, bits, memory)


def _sorted(text: _Text, words: Ints, turn: int = 0) -> NDArray[np.uint32]:
    """turn: -1 for words that have no keys yet."""
    pending = [(0, len(words), turn * text.width, turn)]
    while pending:
        start, stop, depth, turn = pending.pop()
        words[start:stop].sort()
        pending += _refine(text, words, start, stop, depth, turn)
    return words.astype(np.uint32)


@inlined
def _token(text: _Text, position: int) -> int:
    """Return one more than the token, and 0 past the end."""
    return int(np.int64(text.tokens[np.uint64(position)])) + 1 if position < len(text.tokens) else 0


@inlined
def _next_tokens(text: _Text, position: int) -> int:
    key = 0
    for offset in range(text.width):
        key = key << text.bits | _token(text, position + offset)
    return key - (1 << 31)


@inlined
def _mixed(left: int, right: int) -> int:
    """Return 31 bits that look random."""
    return ((left * 0x5851F42D4C957F2D + right) * 0x2545F4914F6CDD1D >> 33) & _FAR


@inlined
def _first_difference(text: _Text, left: int, distance: int, stop: int) -> int:
    """Return the first position from `left` whose token differs from that `distance` later, or else `stop`."""
    token_bytes = text.tokens.itemsize
    while left < min(stop, len(text.octets) - distance):
        difference = text.octets[np.uint64(left)] ^ text.octets[np.uint64(left + distance)]
        if difference:
            return min(stop, left + trailing_zeros(difference) // (8 * token_bytes))
        left = min(stop, left + 8 // token_bytes)
    while left < stop and text.tokens[np.uint64(left)] == text.tokens[np.uint64(left + distance)]:
        left += 1
    return left


@inlined
def _shared(text: _Text, one: int, other: int, known: int) -> int:
    """Return how many tokens two different suffixes share, given that they share `known`.

    Every suffix of a duplicate meets its twin at the same distance, so each stretch of it is read only once.
    """
    size = len(text.tokens)
    distance = abs(one - other)
    start = min(one, other)
    left = start + known
    first_mark = mark = (left // _STRIDE + 2) * _STRIDE
    while True:
        left = _first_difference(text, left, distance, min(mark, size - distance))
        if left < mark:
            break
        slot = _mixed(mark, distance) & (len(text.memory) - 1)
        if text.memory[slot, 0] == mark and text.memory[slot, 1] == mark + distance:
            left += text.memory[slot, 2]
            break
        mark += _STRIDE
    for passed in range(first_mark, mark, _STRIDE):
        slot = _mixed(passed, distance) & (len(text.memory) - 1)
        text.memory[slot, 0] = passed
        text.memory[slot, 1] = passed + distance
        text.memory[slot, 2] = left - passed
    return left - start


@inlined
def _agreement(text: _Text, position: int, pivot: int, depth: int, previous: int, previous_key: int) -> int:
    """Return the key of a suffix against a pivot, given that of an earlier suffix.

    In periodic text each suffix is at another distance from the pivot, but at the same one from the last suffix.
    """
    if position == pivot:
        return 0
    known = _FAR - abs(previous_key)
    known = min(known, _shared(text, previous, position, depth)) if previous_key and known > depth + _STRIDE else depth
    shared = _shared(text, position, pivot, known)
    key = max(1, _FAR - shared)
    return key if _token(text, position + shared) > _token(text, pivot + shared) else -key


@inlined
def _by_pivot(turn: int) -> bool:
    """Most suffixes part within their first tokens, which are cheaper to read than to compare."""
    return turn >= 2 and turn % 2 == 0


@compiled
def _between(text: _Text, first: int, stop: int, start: int, words: Ints) -> int:
    """Fill `words` with the suffixes of a block that lie between two bounds, each -1 if there is none. Count them."""
    lowest = _next_tokens(text, first) if first >= 0 else -(1 << 31)
    highest = _next_tokens(text, stop) if stop >= 0 else _FAR
    low_token = (lowest + (1 << 31) >> text.bits * (text.width - 1)) - 1
    high_token = (highest + (1 << 31) >> text.bits * (text.width - 1)) - 1
    count = 0
    for position in range(start, min(len(text.tokens), start + len(words))):  # No branch: every range reads all this.
        words[np.uint64(count)] = position
        count += int(np.uint64(text.tokens[np.uint64(position)] - low_token) <= np.uint64(high_token - low_token))
    filled = last_low = last_high = low_key = high_key = 0
    for near in range(count):
        position = words[near]
        key = _next_tokens(text, position)
        inside = lowest <= key <= highest
        if key == lowest and first >= 0:
            low_key = _agreement(text, position, first, 0, last_low, low_key)
            last_low = position
            inside = low_key >= 0
        if key == highest and stop >= 0 and inside:
            high_key = _agreement(text, position, stop, 0, last_high, high_key)
            last_high = position
            inside = high_key < 0
        words[filled] = key << 32 | position
        filled += inside
    return filled


@inlined
def _fetch(text: _Text, position: int) -> None:
    """Ask for the two cache lines of tokens from `position`."""
    address = np.int64(text.tokens.ctypes.data) + position * text.tokens.itemsize
    prefetch(address)
    prefetch(address + 64)


@inlined
def _set_keys(text: _Text, group: Ints, depth: int, turn: int) -> None:
    pivot = group[_mixed(group[0], depth) * len(group) >> 31] & _POSITION
    previous = key = 0
    for member in range(min(len(group), _AHEAD)):
        _fetch(text, (group[member] & _POSITION) + depth)
    for member in range(len(group)):
        if member + _AHEAD < len(group):
            _fetch(text, (group[member + _AHEAD] & _POSITION) + depth)
        position = group[member] & _POSITION
        if _by_pivot(turn):
            key = _agreement(text, position, pivot, depth, previous, key)
        else:
            key = _next_tokens(text, position + depth)
        group[member] = key << 32 | position
        previous = position


@inlined
def _sort_small(group: Ints, spare: Ints) -> None:
    """Put each word at the count of those below it, which takes no branch."""
    for member in range(len(group)):
        spare[member] = group[member]
    for member in range(len(group)):
        rank = 0
        for other in range(len(group)):
            rank += spare[other] < spare[member]
        group[np.uint64(rank)] = spare[member]


@inlined
def _insert(text: _Text, group: Ints, depth: int) -> None:
    """Sort a few suffixes by comparing them."""
    for member in range(1, len(group)):
        position = group[member] & _POSITION
        place = member
        while place:
            other = group[place - 1] & _POSITION
            shared = _shared(text, position, other, depth)
            if _token(text, other + shared) < _token(text, position + shared):
                break
            group[place] = other
            place -= 1
        group[place] = position


@inlined
def _deepen(text: _Text, words: Ints, start: int, stop: int, depth: int, turn: int, spare: Ints) -> bool:
    """Take one round of a run. Return whether that has finished it."""
    group = words[start:stop]
    if len(group) <= _FEW:
        _insert(text, group, depth)
        return True
    _set_keys(text, group, depth, turn)
    if len(group) < _LARGE:
        _sort_small(group, spare)
    return False


@compiled
def _refine(text: _Text, words: Ints, start: int, stop: int, depth: int, turn: int) -> list[tuple[int, int, int, int]]:
    """Finish the small runs of a sorted group. Return the large ones with new keys, as start, stop, depth and turn."""
    large = []
    levels = [(stop, depth, turn)]
    spare = np.empty(_LARGE, np.int64)
    fetched = start
    while levels:
        if start == stop:
            stop, depth, turn = levels.pop()
            continue
        if len(levels) == 1:
            for ahead in range(max(start, fetched), min(stop, start + _AHEAD)):
                word = words[np.uint64(ahead)]
                _fetch(text, (word & _POSITION) + (_FAR - abs(word >> 32) if _by_pivot(turn) else depth + text.width))
            fetched = start + _AHEAD
        key = words[start] >> 32
        end = start + 1
        while end < stop and words[np.uint64(end)] >> 32 == key:
            end += 1
        deeper = _FAR - abs(key) if _by_pivot(turn) else depth + text.width
        if end - start == 1 or _deepen(text, words, start, end, deeper, turn + 1, spare):
            start = end
        elif end - start >= _LARGE:
            large.append((start, end, deeper, turn + 1))
            start = end
        else:
            levels.append((stop, depth, turn))
            stop = end
            depth = deeper
            turn += 1
    return large
