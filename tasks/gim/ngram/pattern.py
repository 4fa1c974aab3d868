"""A text to find by its characters, as an automaton over bytes that can also step a whole token at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram.spelling import Spelling

DEAD = 0
MATCHED = 1
START = 2

_CASED_BELOW = 0x20000
_SPACES_BELOW = 0x3001
_LONGEST_FOLD = 3


@dataclass(frozen=True)
class Pattern:
    """A text that is found wherever the tokenizer cuts it.

    ignore_case: it matches any text with the same `str.casefold`.
    ignore_spacing: each run of white space in it matches any other. It has none at either end.
    whole_words: a match neither starts nor ends inside a word.
    """

    text: str
    ignore_case: bool = False
    ignore_spacing: bool = False
    whole_words: bool = False

    @classmethod
    def of(cls, query: object, ignore_case: bool, ignore_spacing: bool, whole_words: bool) -> Pattern:
        """Return the pattern of a user's query."""
        text = "" if not isinstance(query, str) else query.strip() if ignore_spacing else query
        if not text or text.encode(errors="replace").decode() != text:
            raise InputError(f"{query!r:.80} has no characters to match.\nPass valid Unicode with a word in it.")
        return cls(text, ignore_case, ignore_spacing, whole_words)


class Steps(NamedTuple):
    """The tokens that keep a match alive: from which offset, to which state, and how many bytes that takes."""

    tokens: Ints
    offsets: Ints
    states: Ints
    lengths: Ints


class Automaton:
    """State `START + i` has read i characters of the text. Later states are inside a character."""

    def __init__(self, pattern: Pattern, spelling: Spelling | None) -> None:
        self._spelling = spelling
        self._steps: dict[int, Steps] = {}
        text = pattern.text.casefold() if pattern.ignore_case else pattern.text
        text = " ".join(text.split()) if pattern.ignore_spacing else text
        edges: list[dict[int, int]] = [{} for _ in range(START + len(text))]
        for read, character, then in _transitions(text, pattern):
            state = START + read
            *leading, last = character.encode()
            for byte in leading:
                state = edges[state].setdefault(byte, len(edges))
                edges += [{}] * (state == len(edges))
            edges[state][last] = MATCHED if then == len(text) else START + then
        self._table = np.zeros((len(edges), 256), np.int32)
        for state, targets in enumerate(edges):
            self._table[state, list(targets)] = list(targets.values())

    def beginnings(self, data: NDArray[np.uint8]) -> Ints:
        """Return the places in `data` that have a possible first byte."""
        return np.flatnonzero((self._table[START] != DEAD)[data])

    def run(self, data: NDArray[np.uint8], starts: Ints, stops: Ints, state: int) -> tuple[Ints, Ints]:
        """Read each `data[start:stop]` from `state` until it matches or fails. Return the states and the bytes read."""
        states = np.full(len(starts), state)
        places = starts.copy()
        live = np.arange(len(starts))
        while len(live):
            states[live] = self._table[states[live], data[places[live]]]
            places[live] += 1
            live = live[(states[live] > MATCHED) & (places[live] < stops[live])]
        return states, places - starts

    def steps(self, state: int) -> Steps:
        """Return the tokens that can come in `state`, in order. From `START`, a match may begin anywhere in one."""
        if state not in self._steps:
            assert self._spelling
            bounds = self._spelling.bounds
            starts = self.beginnings(self._spelling.data) if state == START else bounds[:-1]
            tokens = np.searchsorted(bounds, starts, side="right") - 1
            states, lengths = self.run(self._spelling.data, starts, bounds[tokens + 1], state)
            alive = states != DEAD
            self._steps[state] = Steps(tokens[alive], (starts - bounds[tokens])[alive], states[alive], lengths[alive])
        return self._steps[state]


automaton_of = lru_cache(maxsize=16)(Automaton)


def _transitions(text: str, pattern: Pattern) -> Iterator[tuple[int, str, int]]:
    """Yield (characters of `text` read, a character of the corpus, characters read then)."""
    spaces = list(filter(str.isspace, map(chr, range(_SPACES_BELOW))))
    for read, character in enumerate(text):
        if pattern.ignore_spacing and character == " ":
            yield from ((before, space, read + 1) for space in spaces for before in (read, read + 1))
            continue
        yield read, character, read + 1
        if pattern.ignore_case:
            for then in range(read + 1, min(read + _LONGEST_FOLD, len(text)) + 1):
                yield from ((read, other, then) for other in _unfolded().get(text[read:then], ()))


@cache
def _unfolded() -> dict[str, list[str]]:
    """Return the characters that fold to each text: `ß` and `ẞ` to `ss`."""
    characters: dict[str, list[str]] = {}
    for character in map(chr, range(_CASED_BELOW)):
        if (folded := character.casefold()) != character:
            characters.setdefault(folded, []).append(character)
    return characters
