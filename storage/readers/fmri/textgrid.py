"""Praat's TextGrids in their long, short and chronological forms. Libraries such as praatio read only the first two.

All three are the same stream of numbers and quoted strings, and differ in their order and in the comments between.
"""

import math
import re
from collections import deque

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location

Interval = tuple[float, float, str]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(rf'"(?P<string>(?:[^"]|"")*+)"|!.*|(?<![^\s=])(?P<number>{_NUMBER})(?![^\s!])')
_MOST_ITEMS = 1e9
_WORDS = re.compile(r"\b(words?|ort|ort-mau)\b", re.IGNORECASE)


class _Tokens:
    """The texts and the numbers that are `left` to read."""

    def __init__(self, text: str, file: Location) -> None:
        self._text = text
        self._file = file
        self.left = deque(match for match in _TOKEN.finditer(text) if match.lastgroup)

    def string(self) -> str:
        if not self.left or self.left[0].lastgroup != "string":
            raise self._error("a quoted text")
        return self.left.popleft()["string"].replace('""', '"')

    def at_number(self) -> bool:
        return bool(self.left and self.left[0]["number"])

    def number(self, least: float = -math.inf, most: float = math.inf) -> float:
        if not self.at_number() or not least <= float(self.left[0]["number"]) <= most:
            raise self._error("a count that fits the file" if self.at_number() else "a number")
        return float(self.left.popleft()["number"])

    def item(self, is_interval: bool) -> Interval:
        start = self.number()
        return start, self.number() if is_interval else start, self.string()

    def skip_time_range(self) -> None:
        self.number()
        self.number()

    def _error(self, wanted: str) -> InputError:
        line = 1 + self._text.count("\n", 0, self.left[0].start() if self.left else len(self._text.rstrip()))
        token = repr(self.left[0][0][:40]) if self.left else "the end of the file"
        return InputError(
            f"{self._file}, line {line}: {token} stands where a TextGrid has {wanted}.\nSave it from Praat again."
        )


def read_word_tier(text: str, file: Location, tier: str | None) -> list[Interval]:
    """Return the intervals of the tier called `tier`, or else of the one for words, or else of the only one."""
    tiers = _tiers(_Tokens(text, file))
    named = [items for name, items in tiers if (name.casefold() == tier.casefold() if tier else _WORDS.search(name))]
    candidates = named or ([] if tier else [items for _, items in tiers])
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
    for _number in range(int(tokens.number(0, _MOST_ITEMS))):
        is_interval = tokens.string() == "IntervalTier"
        name = tokens.string()
        tokens.skip_time_range()
        stated = 0 if chronological else int(tokens.number(0, _MOST_ITEMS))
        items: list[Interval] = []
        # A tier that was edited by hand has more than it states.
        while len(items) < stated or (not chronological and tokens.at_number()):
            items.append(tokens.item(is_interval))
        tiers.append((is_interval, name, items))
    while chronological and tokens.left:
        is_interval, _name, items = tiers[int(tokens.number(1, len(tiers))) - 1]
        items.append(tokens.item(is_interval))
    return [(name, items) for is_interval, name, items in tiers if is_interval]
