"""JSON as records: an object on each line, an array, indented objects, or a data frame as pandas writes it.

The parser is the standard one. pyarrow's and DuckDB's change values to give a column one type, and name no line.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from spanwise.storage.readers.formats.options import MAX_DENSE_VALUES, MAX_NESTING
from spanwise.storage.readers.formats.plain import parse_lines, parse_text
from spanwise.storage.readers.formats.records import Record

_ARRAY = r'\[\s*[\[\]{"]'
_FRAME = r'\{\s*("[^"]*":\s*\{\s*"\d+":|"columns":\s*\[|"schema":\s*\{\s*"fields")'
_INDENTED = r'\{[ \t]*[\r\n]\s*"'
_SPANS_LINES = re.compile(rf"\s*({_ARRAY}|{_INDENTED}|{_FRAME}[^\r\n]*\s*\Z)".encode())
_OPENING_LINE = re.compile(f"^{_INDENTED}".encode(), re.MULTILINE)
_OBJECT_LINE = re.compile(rb"^\{.*\}\s*?$", re.MULTILINE)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SPACE = re.compile(r"[\s\ufeff]*")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_DECODER = json.JSONDecoder()
_TOO_DEEP = f"the JSON is nested more than {MAX_NESTING} deep"


def spans_lines(head: bytes) -> bool:
    """Return whether the JSON that starts with `head` is anything but an object on each line."""
    return bool(_SPANS_LINES.match(head)) or len(_OPENING_LINE.findall(head)) > len(_OBJECT_LINE.findall(head))


def parse_json_lines(data: bytes, first_line: int) -> Iterator[Record]:
    """Yield the object on each line."""
    for record in parse_lines(data, first_line):
        try:
            if not record.problem:
                # A byte-order mark turns up in mid-file when files that start with one were joined.
                record.fields = _object(json.loads(_affordable(record.fields["text"].removeprefix("\ufeff"))))
        except (ValueError, RecursionError) as error:
            record = Record(record.number, {}, _problem(error))
        yield record


def parse_json(data: bytes) -> Iterator[Record]:
    """Yield the objects of an array or a data frame, or several objects that each span lines, numbered in order."""
    not_text = parse_text(data, 1).problem
    try:
        for number, item in enumerate(_items(_affordable(data.decode(errors="surrogateescape"))), 1):
            try:
                record = Record(number, _object(item), unit="record")
                if not_text and _UNDECODED_BYTE.search(json.dumps(item, ensure_ascii=False)):
                    raise ValueError(not_text)
            except ValueError as error:
                record = Record(number, {}, str(error), unit="record")
            yield record
    except (ValueError, RecursionError) as error:
        yield Record(getattr(error, "lineno", 1), {}, _problem(error), fatal=True)


def _items(text: str) -> Iterator[Any]:
    """Yield each record, or the error in it. An error in an array is raised, since its records cannot be counted."""
    position = 0
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if re.compile(_ARRAY).match(text, start):
                raise
            position = _next_object(text, start)
            value = ValueError(_problem(error) + (f" of line {error.lineno}" if hasattr(error, "lineno") else ""))
        yield from records_in(value, opens_file=not start)


def _next_object(text: str, start: int) -> int:
    """Return where the next object opens that is indented no further than the broken one at `start`."""
    indent = min(start - text.rfind("\n", 0, start) - 1, 80)
    following = re.compile(rf"[\r\n][ \t]{{0,{indent}}}(\}}[ ,]*)?(?=\{{|{_ARRAY})").search(text, start)
    return following.end() if following else len(text)


def records_in(value: Any, *, opens_file: bool) -> list[Any]:
    """Return the records in one of a file's top-level values. Only the one that opens the file can be a data frame."""
    if isinstance(value, list):
        return value
    return _frame_rows(value) if opens_file else [value]


def _frame_rows(value: Any) -> list[Any]:
    """Return the rows of pandas' orientations `split`, `table` and `columns`. Any other value is one record."""
    if not isinstance(value, dict) or not value:
        return [value]
    names = value.get("columns")
    if isinstance(rows := value.get("data"), list) and value.keys() <= {"schema", "columns", "index", "data"}:
        if isinstance(names, list) and all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        return rows if "schema" in value else [value]
    index = next(iter(value.values()))
    if all(isinstance(column, dict) and column.keys() == index.keys() for column in value.values()):
        return [{name: value[name][key] for name in value} for key in index] if "".join(index).isdecimal() else [value]
    return [value]


def _affordable(text: str) -> str:
    """Return `text`, unless its values are so many and so small that they would take 30 times its size in memory."""
    if len(text) > MAX_DENSE_VALUES:
        values = sum(map(_STRING.sub("", text).count, ",[{"))
        if values > max(MAX_DENSE_VALUES, len(text) / 4):
            raise ValueError(f"the JSON has over {MAX_DENSE_VALUES:,} values of less than four bytes each")
    return text


def _object(value: Any) -> dict[str, Any]:
    if isinstance(value, ValueError):
        raise value
    if not isinstance(value, dict):
        raise ValueError(f"a record must be a JSON object, not {json.dumps(value)[:40]}")
    children: Iterable[Any] = value.values()
    for _ in range(MAX_NESTING):
        if not (nested := [child for child in children if isinstance(child, (dict, list))]):
            return value
        children = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in nested)
    raise ValueError(_TOO_DEEP)


def _problem(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"invalid JSON: {error.msg.lower().removesuffix(' at')} at column {error.colno}"
    return _TOO_DEEP if isinstance(error, RecursionError) else str(error)
