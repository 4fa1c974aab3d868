"""From the offsets in a file to spans. Python counts code points, a browser UTF-16 units, and some tools bytes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.sample import Span
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import OffsetUnit
from spanwise.storage.readers.formats.records import Record

_CODECS: dict[OffsetUnit, tuple[str, int]] = {"utf-16": ("utf-16-le", 2), "utf-8": ("utf-8", 1)}


@dataclass(frozen=True)
class GivenSpan:
    """A span of `text` as a file has it, with the words that it covers if the file has those too."""

    text: str
    concept: Any
    start: Any
    end: Any
    quoted: Any = None

    def checked(self, unit: OffsetUnit | None) -> Span:
        """Return the span in code points. Raise ValueError unless it lies in the text, and covers what is quoted."""
        try:
            first = float(str(self.start))
            last = float(str(self.end))
        except ValueError:
            raise ValueError(
                f"a span runs from {self.start!r:.20} to {self.end!r:.20}, which are not both numbers"
            ) from None
        named = f"the span from {first:g} to {last:g}"
        start, end = (_code_points(self.text, offset, unit) for offset in (first, last))
        if start is None or end is None or start >= end:
            raise ValueError(f"{named} is empty, or not within the {len(self.text)} characters")
        if not isinstance(self.concept, str | int) or not str(self.concept).strip():
            raise ValueError(f"{named} has no label")
        if isinstance(self.quoted, str) and self.quoted.split() != self.text[start:end].split():
            raise ValueError(f"characters {start} to {end} are {self.text[start:end]!r:.60}, not {self.quoted!r:.60}")
        return Span(str(self.concept).strip(), start, end)

    def words(self, unit: OffsetUnit | None) -> str | None:
        """Return what the span covers, if that is whole words."""
        with suppress(ValueError):
            span = self.checked(unit)
            edges = (self.text[max(0, at - 1) : at + 1] for at in (span.start, span.end))
            covered = self.text[span.start : span.end]
            if covered == covered.strip() and not any(len(edge) == 2 and edge.isalnum() for edge in edges):
                return covered
        return None


def require_code_points(file: InputFile, spans: Iterable[tuple[Record, GivenSpan]]) -> None:
    """Refuse a file whose spans mostly cut words, and would not if they were counted in another unit."""
    doubtful = [(record, span) for record, span in spans if not span.text.isascii()]
    for unit in _CODECS:
        readings = [(record, span.words(None), span.words(unit)) for record, span in doubtful]
        differing = [(record, usual, other) for record, usual, other in readings if usual != other or usual is None]
        mended = [(record, other) for record, usual, other in differing if usual is None and other]
        if 2 * len(mended) > len(differing):
            record, words = mended[0]
            raise InputError(
                f"{record.place(file)}: a span is not whole words if its offsets count code points, and is "
                f"{words!r:.60} if they count {unit} units.\nPass --offset-unit {unit}, or --offset-unit code-points."
            )


def _code_points(text: str, offset: float, unit: OffsetUnit | None) -> int | None:
    """Return how many characters come before `offset`, or None if it is outside the text or inside a character."""
    if not offset.is_integer() or offset < 0:
        return None
    if unit is None or unit not in _CODECS:
        return int(offset) if offset <= len(text) else None
    codec, width = _CODECS[unit]
    with suppress(UnicodeError):
        data = text.encode(codec)
        return len(data[: int(offset) * width].decode(codec)) if offset * width <= len(data) else None
    return None
