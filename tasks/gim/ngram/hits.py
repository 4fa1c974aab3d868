"""The occurrences of a term in one shard: of a sequence of tokens, or of a text wherever the tokenizer cuts it.

A text is found by walking the suffix array with its automaton, a token at a time. Documents that their tokens do not
spell are read instead, by the same automaton.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.tasks.gim.ngram.pattern import MATCHED, START, Automaton, Pattern, Steps, automaton_of
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.spelling import BYTES, END, Spelling, spelling_of
from spanwise.tasks.gim.ngram.words import joins_words
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.rows import batches

Term = tuple[int, ...] | Pattern
Mask = NDArray[np.bool_]

BLOCK = 1 << 20  # The most hits, intervals or bytes that a step holds.
# Searching an interval for one token costs about as much as listing this many of its continuations.
_SEARCH_COST = 4


@dataclass(frozen=True)
class Hits:
    """Occurrences, whose order in the corpus is that of `position` and then `offset`."""

    document: Ints  # Its number in the shard.
    position: Ints  # Of its first token in the shard; or of its document's, if that was read as text.
    offset: Ints  # The bytes of that token before it; or the characters of that document.
    length: Ints  # In tokens for a sequence of tokens, and in bytes for a text.

    def __getitem__(self, rows: Ints | Mask) -> Hits:
        return Hits(self.document[rows], self.position[rows], self.offset[rows], self.length[rows])

    @staticmethod
    def join(parts: Sequence[Hits]) -> Hits:
        """Return the hits of `parts`, one after the other."""
        return Hits(*np.concatenate([list(vars(part).values()) for part in parts], axis=1))


def find_hits(shard: Shard, term: Term, tokenizer: StoredTokenizer, wanted: Mask) -> Iterator[Hits]:
    """Yield the hits in the `wanted` documents, a block at a time and in no order."""
    if not isinstance(term, Pattern):
        yield from _token_hits(shard, term, tokenizer.identity.end_of_text, tokenizer.identity.vocabulary, wanted)
        return
    spelling = spelling_of(tokenizer)
    unspelled = _unspelled(shard, spelling)
    if spelling and (walked := wanted & ~unspelled).any():
        yield from _walked_hits(shard, term, spelling, walked)
    yield from _read_hits(shard, term, tokenizer, np.flatnonzero(wanted & unspelled))


def count_hits(shard: Shard, pattern: Pattern, tokenizer: StoredTokenizer) -> int:
    """Return how many hits the shard has. Where no hit needs a look at its surroundings, none is visited."""
    spelling = spelling_of(tokenizer)
    if not spelling or pattern.whole_words or _can_match_dropped_space(pattern, spelling) or shard.keeps_text.any():
        return sum(len(hits.document) for hits in find_hits(shard, pattern, tokenizer, np.ones(shard.documents, bool)))
    found = _walk(shard, automaton_of(pattern, spelling))
    return sum(int((intervals.high - intervals.low).sum()) for _, intervals, _ in found)


def char_starts(shard: Shard, hits: Hits, tokenizer: StoredTokenizer) -> list[int]:
    """Return where in its document's text each hit of a `Pattern` starts. The hits must be in order."""
    spelling = spelling_of(tokenizer)
    unspelled = _unspelled(shard, spelling)
    starts: list[int] = []
    for rows in np.split(np.arange(len(hits.document)), np.flatnonzero(np.diff(hits.document)) + 1):
        number = int(hits.document[rows[0]])
        if spelling and not unspelled[number]:
            positions = hits.position[rows] - shard.starts[number]
            starts += spelling.char_starts(shard.document_tokens(number), positions, hits.offset[rows])
        else:
            starts += hits.offset[rows].tolist()
    return starts


def _unspelled(shard: Shard, spelling: Spelling | None) -> Mask:
    return shard.keeps_text if spelling else np.ones(shard.documents, bool)


def _token_hits(shard: Shard, query: Sequence[int], end_of_text: int, vocabulary: int, wanted: Mask) -> Iterator[Hits]:
    if end_of_text in query[:-1] or max(query, default=0) >= vocabulary:
        return
    ranks = shard.find(list(query))
    for rank in ranks[::BLOCK]:
        positions = shard.positions(slice(rank, min(rank + BLOCK, ranks.stop)))
        hits = Hits(shard.numbers(positions), positions, np.zeros_like(positions), np.full_like(positions, len(query)))
        yield hits[wanted[hits.document]]


@dataclass(frozen=True)
class _Intervals:
    """Intervals of the suffix array, whose first tokens hold `length` bytes of a match from `offset` on."""

    low: Ints
    high: Ints
    offset: Ints
    length: Ints

    def __getitem__(self, rows: Ints | Mask) -> _Intervals:
        return _Intervals(self.low[rows], self.high[rows], self.offset[rows], self.length[rows])


def _walk(shard: Shard, automaton: Automaton) -> Iterator[tuple[int, _Intervals, Ints]]:
    """Yield the intervals that match: how many tokens a match touches, and the offset of its last byte in the last."""
    steps = automaton.steps(START)
    firsts = np.append(0, np.cumsum(shard.token_counts()))
    intervals = _Intervals(firsts[steps.tokens], firsts[steps.tokens + 1], steps.offsets, steps.lengths)
    states = steps.states
    last_offsets = steps.offsets + steps.lengths - 1
    depth = 1
    while True:
        occurs = intervals.low < intervals.high
        if (matched := occurs & (states == MATCHED)).any():
            yield depth, intervals[matched], last_offsets[matched]
        longer = []
        for state in np.unique(states[occurs & ~matched]).tolist():
            steps = automaton.steps(state)
            before = intervals[occurs & (states == state)]
            for rows, chosen, low, high in _followed(shard, before, depth, steps):
                lengths = steps.lengths[chosen]
                extended = low, high, before.offset[rows], before.length[rows] + lengths
                longer.append((*extended, steps.states[chosen], lengths - 1))
        if not longer:
            return
        *columns, states, last_offsets = np.concatenate(longer, axis=1)
        intervals = _Intervals(*columns)
        depth += 1


def _followed(shard: Shard, intervals: _Intervals, depth: int, steps: Steps) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
    """Yield the parts of intervals that go on with a token of `steps`: as row, index in `steps`, low and high."""
    from spanwise.tasks.gim.ngram import searches

    if not (options := len(steps.tokens)):
        return
    listing = np.minimum(intervals.high - intervals.low, len(shard.array.buckets))
    listed = np.flatnonzero(listing <= _SEARCH_COST * options)
    for block in searches.blocks(listing[listed], BLOCK):
        some = listed[block]
        rows, tokens, low, high = searches.children(shard, intervals.low[some], intervals.high[some], depth)
        chosen = np.minimum(np.searchsorted(steps.tokens, tokens), options - 1)
        fits = steps.tokens[chosen] == tokens
        yield some[rows[fits]], chosen[fits], low[fits], high[fits]
    searched = np.flatnonzero(listing > _SEARCH_COST * options)
    for block in searches.blocks(np.full(len(searched), options), BLOCK):
        rows = np.repeat(searched[block], options)
        chosen = np.arange(len(rows)) % options
        bounds = intervals.low[rows], intervals.high[rows]
        low, high = searches.narrowed(shard, *bounds, np.full(len(rows), depth), steps.tokens[chosen])
        fits = low < high
        yield rows[fits], chosen[fits], low[fits], high[fits]


def _walked_hits(shard: Shard, pattern: Pattern, spelling: Spelling, wanted: Mask) -> Iterator[Hits]:
    for depth, intervals, last_offsets in _walk(shard, automaton_of(pattern, spelling)):
        ends = np.cumsum(intervals.high - intervals.low)
        for first in range(0, ends[-1], BLOCK):
            counted = np.arange(first, min(first + BLOCK, ends[-1]))
            rows = np.searchsorted(ends, counted, side="right")
            positions = shard.positions(intervals.high[rows] - ends[rows] + counted)
            hits = Hits(shard.numbers(positions), positions, intervals.offset[rows], intervals.length[rows])
            kept = wanted[hits.document]
            if _can_match_dropped_space(pattern, spelling):
                kept &= (hits.offset > 0) | (positions > shard.starts[hits.document])
            hits = hits[kept]
            last = hits.position + depth - 1, last_offsets[rows[kept]]
            yield hits[_are_whole(pattern, spelling, shard.tokens, (hits.position, hits.offset), last)]


def _can_match_dropped_space(pattern: Pattern, spelling: Spelling) -> bool:
    return spelling.drops_first_space and pattern.text.startswith(" ")


def _read_hits(shard: Shard, pattern: Pattern, tokenizer: StoredTokenizer, numbers: Ints) -> Iterator[Hits]:
    automaton = automaton_of(pattern, None)
    encoded = (text.encode() + END for text in shard.texts(numbers, tokenizer))
    done = 0
    for texts in batches(encoded, BLOCK, len):
        data = np.frombuffer(b"".join(texts), np.uint8)
        firsts = np.cumsum([0, *map(len, texts)])
        inner_bytes = np.flatnonzero(data & 0xC0 == 0x80)
        first_characters = firsts - np.searchsorted(inner_bytes, firsts)
        for block in range(0, len(data), BLOCK):
            starts = block + automaton.beginnings(data[block : block + BLOCK])
            states, lengths = automaton.run(data, starts, np.full_like(starts, len(data)), START)
            starts = starts[states == MATCHED]
            lengths = lengths[states == MATCHED]
            rows = np.searchsorted(firsts, starts, side="right") - 1
            characters = starts - np.searchsorted(inner_bytes, starts) - first_characters[rows]
            documents = numbers[done + rows]
            hits = Hits(documents, shard.starts[documents], characters, lengths)
            zeros = np.zeros_like(starts)
            yield hits[_are_whole(pattern, BYTES, data, (starts, zeros), (starts + lengths - 1, zeros))]
        done += len(texts)


def _are_whole(
    pattern: Pattern, spelling: Spelling, tokens: Tokens, first: tuple[Ints, Ints], last: tuple[Ints, Ints]
) -> Mask:
    """Return which matches are of whole words, if they have to be. `first` and `last` are the places of their ends."""
    whole = np.ones(len(first[0]), bool)
    for edge, places, step in ((pattern.text[0], first, -1), (pattern.text[-1], last, 1)):
        if pattern.whole_words and joins_words(edge):
            whole &= ~spelling.word_beside(tokens, *places, step)
    return whole
