"""Finding columns among a record's fields, and reading their values."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.options import ReadOptions

TEXT_NAMES = ("text", "content", "contents", "rawcontent", "body", "document", "article", "passage")
ID_NAMES = ("id", "docid", "documentid", "uid", "uuid", "taskid", "questionid")
# What pandas and R call the names of the rows.
INDEX_NAMES = ("", "unnamed0", "indexlevel0")


class UnknownColumnsError(InputError):
    """None of a file's columns stands out as the text."""


def column_names(rows: Iterable[dict[str, Any]]) -> list[str]:
    """Return every name that any of `rows` has, in the order in which they first come."""
    return list(dict.fromkeys(name for fields in rows for name in fields))


def choose_columns(
    sample: Sequence[dict[str, Any]], options: ReadOptions, file: Location
) -> tuple[tuple[str, ...], str | None]:
    """Return the text columns and the id column of a file, given its first records."""
    names = column_names(sample)
    id_column = named_column(options.id_column, names, file) if options.id_column else first_column(ID_NAMES, names)
    if options.text_columns:
        return tuple(named_column(name, names, file) for name in options.text_columns), id_column
    # A list or an object may hold the text, so a string beside one is not taken for it unless its name says so.
    others = [name for name in names if name != id_column and first_column(INDEX_NAMES, [name]) is None]
    possible = [name for name in others if any(isinstance(row.get(name), str | bytes | list | dict) for row in sample)]
    only = possible[0] if len(possible) == 1 and any(isinstance(row.get(possible[0]), str) for row in sample) else None
    text_column = first_column(TEXT_NAMES[:1], names) or first_column(TEXT_NAMES, possible) or only
    if text_column is None:
        raise UnknownColumnsError(
            f"{file}: the text could not be told from the columns {', '.join(names[:20])}.\n"
            f"Name it with {options.column_flag}, or pass --format text to read the file as it is."
        )
    return (text_column,), id_column


def texts_at(value: Any, path: str, at: str = "") -> Iterator[tuple[str, str]]:
    """Yield (place, text) for each string at a dotted `path`. A list stands for each of its items.

    A number is its digits, and null is no text.
    """
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts_at(item, path, f"{at}[{index}]")
    elif value is None or (isinstance(value, float) and math.isnan(value)):
        return
    elif path:
        name, _, rest = (path, "", "") if isinstance(value, dict) and path in value else path.partition(".")
        place = f"{at}.{name}" if at else name
        if not isinstance(value, dict) or name not in value:
            raise ValueError(f"it has no field {place!r}")
        yield from texts_at(value[name], rest, place)
    elif isinstance(value, str | bytes):
        yield at, value if isinstance(value, str) else value.decode()
    elif isinstance(value, int | float):
        yield at, json.dumps(value)
    else:
        raise ValueError(f"the field {at!r} is {str(value)[:40]}, not text")


def value_at(fields: dict[str, Any], path: str) -> Any:
    """Return the value at a dotted `path`, or None."""
    name, _, rest = (path, "", "") if path in fields else path.partition(".")
    value = fields.get(name)
    return (value_at(value, rest) if isinstance(value, dict) else None) if rest else value


def named_column(path: str, names: list[str], file: Location) -> str:
    """Return `path` as the file spells it."""
    head, dot, rest = path.partition(".")
    if whole := path if path in names else first_column([_folded(path)], names):
        return whole
    if start := head if head in names else first_column([_folded(head)], names):
        return start + dot + rest
    raise InputError(f"{file} has no column {path!r}.\n{suggest(path, names)}")


def first_column(wanted: Iterable[str], names: list[str]) -> str | None:
    """Return the first of `wanted` that is among `names`, whatever its case and punctuation there."""
    # In reverse order of sorting, so that of `Text` and `text` the plainer spelling wins.
    spelled = sorted(names, reverse=True)
    return next((name for folded in wanted for name in spelled if _folded(name) == folded), None)


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()
