"""Praat's TextGrids in their long, short and chronological forms. Libraries such as praatio read only the first two.

All three are the same stream of numbers and quoted strings, and differ in their order and in the comments between.
"""

import re
from collections.abc import Iterator

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location

Interval = tuple[float, float, str]

_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|!.*|(?<![^\s=])([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![^\s!])')
_WORD_TIER = re.compile(r"\b(words?|ort|ort-mau)\b", re.IGNORECASE)


class _Tokens:
    def __init__(self, text: str, file: Location) -> None:
        self._text = text
        self._file = file
        self._matches = (match for match in _TOKEN.finditer(text) if match.lastindex)
        self._next = next(self._matches, None)

    def __bool__(self) -> bool:
        return self._next is not None

    def at_number(self) -> bool:
        return bool(self._next and self._next[2])

    def string(self) -> str:
        return self._take(1, "a quoted text").replace('""', '"')

    def number(self) -> float:
        return float(self._take(2, "a number"))

    def skip_time_range(self) -> None:
        self.number()
        self.number()

    def count(self, least: int = 0, most: float = 1e9) -> int:
        if self._next and self._next[2] and not least <= float(self._next[2]) <= most:
            raise self._error("a count that fits the file")
        return int(self.number())

    def _take(self, group: int, wanted: str) -> str:
        if not self._next or self._next.lastindex != group:
            raise self._error(wanted)
        value = self._next[group]
        self._next = next(self._matches, None)
        return value

    def _error(self, wanted: str) -> InputError:
        line = 1 + self._text.count("\n", 0, self._next.start() if self._next else len(self._text.rstrip()))
        token = repr(self._next[0][:40]) if self._next else "the end of the file"
        return InputError(
            f"{self._file}, line {line}: {token} stands where a TextGrid has {wanted}.\nSave it from Praat again."
        )


def read_word_tier(text: str, file: Location, tier: str | None) -> list[Interval]:
    """Return the intervals of the tier called `tier`, or else of the one for words, or else of the only one."""
    tiers = _tiers(_Tokens(text, file))
    named = [
        intervals
        for name, intervals in tiers
        if (name.casefold() == tier.casefold() if tier else _WORD_TIER.search(name))
    ]
    candidates = named or ([] if tier else [intervals for _, intervals in tiers])
    if len(candidates) != 1:
        names = ", ".join(repr(name) for name, _ in tiers) or "none"
        raise InputError(f"{file}: the words could not be told from the interval tiers {names}.\nPass one as --tier.")
    return candidates[0]


def _tiers(tokens: _Tokens) -> list[tuple[str, list[Interval]]]:
    chronological = "chronological" in tokens.string()
    if not chronological:
        tokens.string()  # The class of the object.
    tokens.skip_time_range()
    tiers: list[tuple[bool, str, list[Interval]]] = []
    for _number in range(tokens.count()):
        is_interval = tokens.string() == "IntervalTier"
        name = tokens.string()
        tokens.skip_time_range()
        items = [] if chronological else list(_items(tokens, is_interval, tokens.count()))
        while not chronological and tokens.at_number():  # A tier that was edited by hand has more than it states.
            items += _items(tokens, is_interval, 1)
        tiers.append((is_interval, name, items))
    while chronological and tokens:
        is_interval, _name, items = tiers[tokens.count(1, len(tiers)) - 1]
        items += _items(tokens, is_interval, 1)
    return [(name, items) for is_interval, name, items in tiers if is_interval]


def _items(tokens: _Tokens, is_interval: bool, count: int) -> Iterator[Interval]:
    for _ in range(count):
        start = tokens.number()
        yield start, tokens.number() if is_interval else start, tokens.string()
