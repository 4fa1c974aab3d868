"""Plain text as records, each with the one field `text`."""

import re
from collections.abc import Iterator

from spanwise.storage.readers.formats.records import Record

BLANK_LINES = re.compile(rb"\r?\n(?:[ \t\r]*\n)+|\r(?:[ \t]*\r)+(?!\r*\n)")


def parse_text(data: bytes, line: int) -> Record:
    """Return all of `data`, which starts at `line`, as one record. It is bad if the bytes are not text."""
    if (nul := data.find(b"\0")) >= 0:
        return Record(line + count_lines(data, 0, nul), {}, "it holds NUL bytes, so it is not text")
    try:
        return Record(line, {"text": data.decode()})
    except UnicodeDecodeError as error:
        problem = f"byte 0x{data[error.start]:02x} is not UTF-8 (another encoding needs --encoding, such as cp1252)"
        return Record(line + count_lines(data, 0, error.start), {}, problem)


def parse_paragraphs(data: bytes, line: int) -> Iterator[Record]:
    """Yield what lies between blank lines."""
    start = 0
    for end, following in [*(gap.span() for gap in BLANK_LINES.finditer(data)), (len(data), len(data))]:
        if paragraph := data[start:end].strip(b"\r\n"):
            yield parse_text(paragraph, line)
        line += count_lines(data, start, following)
        start = following


def parse_lines(data: bytes, first_line: int) -> Iterator[Record]:
    """Yield each line that is not blank."""
    return (
        parse_text(raw, line) for line, raw in enumerate(data.splitlines(), first_line) if raw and not raw.isspace()
    )


def count_lines(data: bytes, start: int, stop: int) -> int:
    """Return how many lines end in `data[start:stop]`."""
    return data.count(b"\n", start, stop) or data.count(b"\r", start, stop)
