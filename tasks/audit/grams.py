"""Runs of words as 64-bit hashes, and looking for a set of them in many texts in one compiled pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.audit.folding import ALONE, IGNORED, MASKED, MULTIPLIER, SEPARATOR, Folding, unescape
from spanwise.tasks.compiled import compiled

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]

_RING = 64  # More than the longest gram has words.
_SIEVE_BITS_A_GRAM = 64  # At most one foreign gram in so many passes the sieve, and is then looked up in vain.
_OPEN_SIEVE = np.full(1, 0xFF, np.uint8)


class Characters:
    """Texts as one array of code points."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self.codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
        self.bounds = np.cumsum([0, *map(len, texts)])
        self.beyond_ascii: list[int] = np.unique(self.codes[self.codes > 127]).tolist()

    @cached_property
    def unescaped(self) -> "Characters | None":
        """The same after `unescape`, or None if that changes nothing."""
        texts = list(map(unescape, self.texts))
        return None if texts == list(self.texts) else Characters(texts)


@dataclass(frozen=True)
class Grams:
    """(grams,) each, in the order of the texts. `word`, `start` and `end` count from the start of a gram's `text`."""

    hash: Ints
    text: Ints
    word: Ints
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.hash)

    def __getitem__(self, chosen: slice | Ints | NDArray[np.bool_]) -> "Grams":
        return Grams(self.hash[chosen], self.text[chosen], self.word[chosen], self.start[chosen], self.end[chosen])


def find_grams(characters: Characters, folding: Folding, length: int, sieve: Bytes = _OPEN_SIEVE) -> Grams:
    """Return every run of `length` words, or with a `sieve` those whose bit is set in it."""
    characters = (folding.unescapes and characters.unescaped) or characters
    folding.learn(characters.beyond_ascii)
    tables = folding.kinds, folding.factors, folding.terms
    room = len(characters.codes) // (4 if sieve is _OPEN_SIEVE else 64)
    while True:
        rows = np.empty((room, 5), np.int64)
        count = _scan(characters.codes, characters.bounds, *tables, length, sieve, rows)
        if count <= room:
            return Grams(*rows[:count].T)
        room = count


class GramSet:
    """Distinct grams of one length. A gram's rank is its place in `hashes`."""

    def __init__(self, folding: Folding, length: int, hashes: Ints) -> None:
        self.folding = folding
        self.length = length
        self.hashes = np.unique(hashes)
        bits = 1 << max(3, (len(self.hashes) * _SIEVE_BITS_A_GRAM).bit_length())
        places = (self.hashes >> 24) & (bits - 1)
        self._sieve = np.zeros(bits // 8, np.uint8)
        np.bitwise_or.at(self._sieve, places >> 3, (1 << (places & 7)).astype(np.uint8))

    def __len__(self) -> int:
        return len(self.hashes)

    def ranks(self, hashes: Ints) -> Ints:
        """Return the rank of each of its own `hashes`."""
        return np.searchsorted(self.hashes, hashes)

    def find(self, characters: Characters) -> tuple[Grams, Ints]:
        """Return every occurrence of its grams, and their ranks."""
        passed = find_grams(characters, self.folding, self.length, self._sieve)
        ranks = np.minimum(self.ranks(passed.hash), len(self) - 1)
        held = self.hashes[ranks] == passed.hash
        return passed[held], ranks[held]


@compiled
def _scan(
    codes: NDArray[np.uint32],
    bounds: Ints,
    kinds: Bytes,
    factors: Words,
    terms: Words,
    length: int,
    sieve: Bytes,
    rows: Ints,
) -> int:
    """Write the grams that pass the sieve into `rows`, as far as there is room, and return how many there are."""
    one = np.uint64(1)
    multiplier = np.uint64(MULTIPLIER)
    power = one
    for _ in range(length):
        power *= multiplier
    mask = np.uint64(len(sieve) * 8 - 1)
    recent = np.zeros(_RING, np.uint64)
    starts = np.zeros(_RING, np.uint64)
    count = 0
    for text in range(len(bounds) - 1):
        position = np.uint64(bounds[text])
        stop = np.uint64(bounds[text + 1])
        gram = np.uint64(0)
        number = 0
        while position < stop:
            first = kinds[codes[position]]
            if first == SEPARATOR or first == IGNORED:  # noqa: SIM109
                position += one
                continue
            starts[number & (_RING - 1)] = position
            word = terms[codes[position]]
            previous = first
            position += one
            while position < stop:
                code = codes[position]
                kind = kinds[code]
                if kind < IGNORED or (first == ALONE and kind != IGNORED):
                    break
                if kind != MASKED or previous != MASKED:
                    word = word * factors[code] + terms[code]
                previous = kind
                position += one

            # Mixed, or else a word's hash and a gram's would be the same polynomial.
            word *= multiplier
            word ^= word >> np.uint64(29)
            recent[number & (_RING - 1)] = word
            gram = gram * multiplier + word
            number += 1
            if number > length:
                gram -= recent[(number - 1 - length) & (_RING - 1)] * power
            place = (gram >> np.uint64(24)) & mask
            if number >= length and sieve[place >> np.uint64(3)] >> (place & np.uint64(7)) & one:
                if count < len(rows):
                    rows[count, 0] = gram
                    rows[count, 1] = text
                    rows[count, 2] = number - length
                    rows[count, 3] = np.int64(starts[(number - length) & (_RING - 1)]) - bounds[text]
                    rows[count, 4] = np.int64(position) - bounds[text]
                count += 1
    return count
