"""The documents that `detect` draws: those that the user picks, or else each concept's strongest."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import chain, zip_longest

from spanwise.tasks.concepts.inference.markings import Marking, Scanned, runs
from spanwise.tasks.rows import Row, grouped

MOST_PICKED = 48
_STRONGEST = 12
_CHARACTERS_AROUND = 300
_WORD_START = re.compile(r"(?<=\s)\S")


def is_picked(document: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern is a document's id, its last part, a path that ends with it, or a glob of either."""
    names = document, document.rpartition("/")[2]
    return any(
        pattern in names or pattern.endswith(f"/{document}") or any(fnmatchcase(name, pattern) for name in names)
        for pattern in patterns
    )


class ExhibitPicker:
    """Keeps what is needed to draw a few of the documents that it is shown."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.rows: list[Row] = []
        self._patterns = patterns

    def add(self, document: Scanned, markings: Sequence[Marking]) -> None:
        """Take each concept that was detected; or in a picked document that has none, the nearest to it."""
        if self._patterns and (len(self.rows) > MOST_PICKED or not is_picked(document.id, self._patterns)):
            return
        shown = [marking for marking in markings if marking.verdict["detected"]]
        if self._patterns:
            shown = shown or [max(markings, key=lambda marking: marking.margin)]
        self.rows += [marking.verdict | _drawing(document, marking) for marking in shown]
        if not self._patterns and len(self.rows) > 4 * max(_STRONGEST, len(markings)):
            self.rows = strongest(self.rows)


def strongest(rows: Iterable[Row]) -> list[Row]:
    """Return the highest few of `rows`, taking the concepts in turn. Of parts' strongest, it gives the whole's."""
    by_concept = grouped(sorted(rows, key=lambda row: (-row["score"], row["document"])), "concept")
    in_turn = chain.from_iterable(zip_longest(*(by_concept[concept] for concept in sorted(by_concept))))
    return list(filter(None, in_turn))[:_STRONGEST]


def _drawing(document: Scanned, marking: Marking) -> Row:
    """Return an image's patches; or the passage around a text's highest token, with the spans in it."""
    if document.grid:
        heat = {"scores": marking.heat.tolist(), "heat_threshold": marking.heat_threshold}
        return heat | {"places": document.places.tolist(), "marked": marking.marked.tolist()}
    text = document.text
    at = int(document.places[marking.scores.argmax(), 0])
    start, end = (_word_start(text, near) for near in (at - _CHARACTERS_AROUND, at + _CHARACTERS_AROUND))
    spans = [(max(row["char_start"], start), min(row["char_end"], end)) for row in runs(document, marking)]
    within = [[first - start, last - start] for first, last in spans if first < last]
    return {"char_start": start, "text": text[start:end], "spans": within}


def _word_start(text: str, near: int) -> int:
    near = min(max(near, 0), len(text))
    found = _WORD_START.search(text, near, near + 40) if near else None
    return found.start() if found else near
