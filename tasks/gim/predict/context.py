"""Exact matches within the context itself.

This builds the suffix automaton of the whole text. A state stands for the substrings that end at the same
positions, and its suffix link leads to their longest suffix that ends at more. So the longest repeated suffix of a
prefix is the link that the prefix's state had when it was made, and the state's occurrences are the prefixes below it
in the tree of links. A Fenwick tree over that tree's order counts only those seen so far.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.compiled import compiled
from spanwise.tasks.gim.ngram.results import Scan


class _Automaton(NamedTuple):
    length: Ints  # (states,) of each state's longest substring.
    link: Ints  # (states,)
    first_end: Ints  # (states,) the position of the last token of the first occurrence.
    prefix: Ints  # (tokens + 1,) the state of `text[:i]`.
    repeated: Ints  # (tokens + 1,) the state of the longest suffix of `text[:i]` that also ends earlier.
    edges: Ints  # (3, edges) source, token and target.


def scan_context(text: Ints) -> Scan:
    """Predict every token of `text` from the earlier occurrences of the longest suffix before it.

    Position 0 has no context: it has no occurrences, and predicts -1. The cost is close to linear in the length.
    """
    automaton = _build(text)
    enter, size = _subtrees(automaton.link, np.argsort(automaton.length), automaton.prefix)
    source, token, target = automaton.edges
    order = np.lexsort((token, -size[target], source))
    first_edge = np.searchsorted(source[order], np.arange(len(size) + 1))
    chosen, count, hits, total = _predict(automaton, enter, size, first_edge, token[order], target[order])
    evidence = np.where(total > 0, automaton.first_end[chosen], -1)
    predicted = np.where(total > 0, text[evidence], -1)
    seen = np.maximum(total, 1)
    return Scan(automaton.length[automaton.repeated[:-1]], total, predicted, count / seen, hits / seen, evidence)


@compiled
def _shared_suffixes(text: Ints, first: Ints, start: int, stop: int) -> NDArray[np.int32]:
    shared = np.full((stop - start, stop - 1), -1, np.int32)
    shared[0, :start] = first
    for row in range(1, stop - start):
        shared[row, 0] = 0
        for earlier in range(1, start + row):
            same = text[earlier - 1] == text[start + row - 1]
            shared[row, earlier] = (shared[row - 1, earlier - 1] + 1) * same
    return shared


def shared_suffixes(text: Ints, positions: range) -> NDArray[np.int32]:
    """Return (positions, tokens before the last): how far `text[:i]` and `text[:j]` end alike, or -1 unless j < i."""
    first = np.concatenate([[0], _common_prefixes(text[: positions.start][::-1].copy())[:0:-1]])
    return _shared_suffixes(text, first, positions.start, positions.stop)


@compiled
def _build(text: Ints) -> _Automaton:
    count = len(text)
    length = np.zeros(2 * count + 1, np.int64)
    link = np.full(2 * count + 1, -1)
    first_end = np.zeros(2 * count + 1, np.int64)
    newest_edge = np.full(2 * count + 1, -1)
    prefix = np.zeros(count + 1, np.int64)
    repeated = np.zeros(count + 1, np.int64)
    edges = np.empty((3, 3 * count), np.int64)
    older_edge = np.empty(3 * count, np.int64)
    edge_of = {-1: 0}  # Numba takes a dictionary's types from its first entry.
    edge_of.clear()

    def add_edge(source: int, token: int, target: int) -> None:
        edge = len(edge_of)
        edges[0, edge] = source
        edges[1, edge] = token
        edges[2, edge] = target
        older_edge[edge] = newest_edge[source]
        newest_edge[source] = edge
        edge_of[source << 32 | token] = edge

    states = 1
    for position in range(count):
        token = text[position]
        state = prefix[position]
        new = states
        length[new] = position + 1
        first_end[new] = position
        link[new] = 0
        states += 1
        while state >= 0 and state << 32 | token not in edge_of:
            add_edge(state, token, new)
            state = link[state]
        if state >= 0:
            old = edges[2, edge_of[state << 32 | token]]
            link[new] = old
            if length[old] > length[state] + 1:  # Only the shorter of its substrings end here too: split it.
                clone = states
                states += 1
                length[clone] = length[state] + 1
                link[clone] = link[old]
                first_end[clone] = first_end[old]
                link[old] = link[new] = clone
                edge = newest_edge[old]
                while edge >= 0:
                    add_edge(clone, edges[1, edge], edges[2, edge])
                    edge = older_edge[edge]
                while state >= 0 and edges[2, edge_of[state << 32 | token]] == old:
                    edges[2, edge_of[state << 32 | token]] = clone
                    state = link[state]
        prefix[position + 1] = new
        repeated[position + 1] = link[new]
    used = edges[:, : len(edge_of)].copy()
    return _Automaton(length[:states], link[:states], first_end[:states], prefix, repeated, used)


@compiled
def _subtrees(link: Ints, by_length: Ints, prefix: Ints) -> tuple[Ints, Ints]:
    """Number the prefixes so that those below each state are `[enter, enter + size)`, its own first."""
    size = np.zeros(len(link), np.int64)
    for state in prefix:
        size[state] = 1
    enter = np.zeros(len(link), np.int64)
    taken = size.copy()
    for state in by_length[:0:-1]:
        size[link[state]] += size[state]
    for state in by_length[1:]:
        enter[state] = enter[link[state]] + taken[link[state]]
        taken[link[state]] += size[state]
    return enter, size


@compiled
def _predict(
    automaton: _Automaton, enter: Ints, size: Ints, first_edge: Ints, token: Ints, target: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    """For each position: the state that the best token leads to, its count, the target's count, and the total.

    A state's edges are sorted by their count in the whole text, which bounds their count so far.
    """
    count = len(automaton.prefix) - 1
    tree = np.zeros(count + 2, np.int64)

    def so_far(state: int) -> int:
        occurrences = 0
        high = enter[state] + size[state]
        low = enter[state]
        while high > low:
            occurrences += tree[high]
            high &= high - 1
        while low > high:
            occurrences -= tree[low]
            low &= low - 1
        return occurrences

    chosen = np.zeros(count, np.int64)
    best = np.zeros(count, np.int64)
    hits = np.zeros(count, np.int64)
    total = np.zeros(count, np.int64)
    for position in range(count):
        slot = enter[automaton.prefix[position]] + 1
        while slot < len(tree):
            tree[slot] += 1
            slot += slot & -slot
        state = automaton.repeated[position]
        best_token = -1
        total[position] = so_far(state) - 1  # The newest occurrence has nothing after it yet.
        unseen = total[position]
        for edge in range(first_edge[state], first_edge[state + 1]):
            if min(size[target[edge]], unseen) < max(best[position], 1):
                break
            occurrences = so_far(target[edge]) if automaton.first_end[target[edge]] < position else 0
            unseen -= occurrences
            if occurrences > best[position] or (occurrences == best[position] and token[edge] < best_token):
                chosen[position] = target[edge]
                best[position] = occurrences
                best_token = token[edge]
        # The target has followed the match before exactly when the next position's match is one longer.
        following = automaton.repeated[position + 1]
        if automaton.length[following] == automaton.length[state] + 1:
            hits[position] = so_far(following)
    return chosen, best, hits, total


@compiled
def _common_prefixes(text: Ints) -> Ints:
    """Return how many tokens each suffix of `text` shares with its start: the Z-function."""
    shared = np.zeros(len(text), np.int64)
    left = 0
    right = 0
    for start in range(1, len(text)):
        length = max(0, min(right - start, shared[start - left]))
        while start + length < len(text) and text[length] == text[start + length]:
            length += 1
        shared[start] = length
        if start + length > right:
            left = start
            right = start + length
    return shared
