"""Parsing bytes into records."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from spanwise.storage.readers.formats.options import MAX_NESTING, Layout

BLANK_LINES = re.compile(rb"\r?\n(?:[ \t\r]*\n)+")
# The start of a JSON array, or of an indented object.
SPANS_LINES = re.compile(rb"\s*(\[|\{\s*[\r\n])")

_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()
_TOO_DEEP = f"the JSON is nested more than {MAX_NESTING} deep"


@dataclass(frozen=True, slots=True)
class Record:
    """A record and its line (or row), counted from 1. `problem` says why it has no fields, if it is bad."""

    number: int
    fields: dict[str, Any]
    problem: str | None = None
    fatal: bool = False  # The problem spoils other records too, so skipping this one is no remedy.


def parse(data: bytes, layout: Layout, first_line: int = 1) -> Iterator[Record]:
    """Yield the records in `data`. Plain text comes as records with the one field `text`."""
    if layout == "file":
        yield _decoded(data, first_line, _text_fields)
    elif layout == "json":
        whole = _decoded(data, first_line, _text_fields)
        yield from [whole] if whole.problem else _json_values(whole.fields["text"])
    elif layout == "paragraph":
        start = 0
        line = first_line
        for end, following in [*(gap.span() for gap in BLANK_LINES.finditer(data)), (len(data), len(data))]:
            if paragraph := data[start:end].strip(b"\r\n"):
                yield _decoded(paragraph, line, _text_fields)
            line = line + data.count(b"\n", start, following)
            start = following
    else:
        for line, raw in enumerate(data.splitlines(), first_line):
            if raw and not raw.isspace():
                yield _decoded(raw, line, _json_fields if layout == "jsonl" else _text_fields)


def _decoded(raw: bytes, line: int, fields: Callable[[str], dict[str, Any]]) -> Record:
    try:
        return Record(line, fields(raw.decode()))
    except UnicodeDecodeError as error:
        problem = f"byte 0x{raw[error.start]:02x} is not UTF-8 (another encoding needs --encoding, such as cp1252)"
        return Record(line + raw.count(b"\n", 0, error.start), {}, problem)
    except (ValueError, RecursionError) as error:
        return Record(line, {}, _problem(error))


def _text_fields(text: str) -> dict[str, Any]:
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so it is not text")
    return {"text": text}


def _json_fields(text: str) -> dict[str, Any]:
    # A byte-order mark turns up in mid-file when files that start with one were joined.
    return _object(json.loads(text.removeprefix("\ufeff")))


def _json_values(text: str) -> Iterator[Record]:
    """Yield the objects of a JSON array, or of several values that may each span lines, numbered in order."""
    number = 0
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            place = f" of line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            yield Record(number + 1, {}, _problem(error) + place)
            return
        for item in value if isinstance(value, list) else [value]:
            number += 1
            try:
                yield Record(number, _object(item))
            except ValueError as error:
                yield Record(number, {}, str(error))


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"a record must be a JSON object, not {json.dumps(value)[:40]}")
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [child for children in inner for child in children if isinstance(child, dict | list)]):
            return value
    raise ValueError(_TOO_DEEP)


def _problem(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"invalid JSON: {error.msg.lower().removesuffix(' at')} at column {error.colno}"
    return _TOO_DEEP if isinstance(error, RecursionError) else str(error)
