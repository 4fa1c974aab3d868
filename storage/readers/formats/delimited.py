"""CSV and TSV as records. Every field stays text: `null` and `NA` are words like any other."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any

from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES
from spanwise.storage.readers.formats.records import Record

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_QUOTED = re.compile(r'"[^"]*"')
_ESCAPED = re.compile(r'"[^"]*(?:""[^"]*)+"')
_EXCEL_HINT = re.compile(r"sep=.\s*")
_LINES_TO_TELL_BY = 12


def parse_delimited(text: str, header: Sequence[str] | None = None) -> Iterator[Record]:
    """Yield the rows under the header, which also tells the separator. Pass `header` for a file that has none.

    Between tabs a quotation mark is ordinary text, unless the header itself is quoted, or the whole field is
    quoted with its own marks doubled, as pandas writes it.
    """
    csv.field_size_limit(MAX_RECORD_BYTES)
    lines = _LINE.findall(text)
    skipped = next((n for n, line in enumerate(lines) if line.strip() and not _EXCEL_HINT.fullmatch(line)), len(lines))
    skipped += 0 if header else _title_lines(lines[skipped : skipped + _LINES_TO_TELL_BY])
    first = "".join(lines[skipped : skipped + 1])
    separator = _separator(first)
    plain = separator == "\t" and not first.startswith('"')
    spaced = not plain and f"{separator} " in _QUOTED.sub("", first)
    quoting: Any = csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL
    rows = csv.reader(lines[skipped:], delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True)
    while True:
        line = skipped + rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if rows.line_num + skipped > line:  # Skipping it would silently drop all the lines that it swallowed.
                yield Record(line, {}, f"a quotation mark opens a field and does not close it ({error})", fatal=True)
            else:
                yield Record(line, {}, f'a quoted field is malformed ({error}); inside one, write " as ""')
            continue
        if plain:
            row = [field[1:-1].replace('""', '"') if _ESCAPED.fullmatch(field) else field for field in row]
        if not "".join(row).strip():
            continue
        if header is None:
            header = [name.strip() for name in row]
            while not header[-1]:
                header.pop()
            if repeated := [name for name in header if name and header.count(name) > 1]:
                yield Record(line, {}, f"the header has {repeated[0]!r} twice", fatal=True)
        elif len(row) < len(header) or "".join(row[len(header) :]).strip():
            yield Record(line, {}, f"{len(row)} fields, but the header has {len(header)}")
        # The header comes again where files were joined.
        elif [field.strip().removeprefix("\ufeff") for field in row[: len(header)]] != header:
            yield Record(line, dict(zip(header, row, strict=False)))


def _separator(line: str) -> str:
    return "\t" if "\t" in line else max(",;|", key=_QUOTED.sub("", line).count)


def _title_lines(lines: Sequence[str]) -> int:
    """Count the lines of a title above the header: phrases alone on their lines, over a row of distinct short names.

    One word alone is taken for the header of a single column, unless separators or an empty line set it off.
    """
    for number, line in enumerate(lines[:-1]):
        separator = _separator(line)
        names = [name.strip() for name in next(csv.reader([line.rstrip().rstrip(separator)], delimiter=separator))]
        if len(list(filter(None, names))) > 1 and not line.startswith("#"):
            above = [each.strip() for each in lines[:number]]
            is_set_off = any(" " in each or not each or each.endswith(separator) for each in above[:1] + above[-1:])
            are_names = len(set(names)) == len(names) and all(len(name) < 40 and name.count(" ") < 3 for name in names)
            is_followed = lines[number + 1].count(separator) >= len(names) - 1
            return number if is_set_off and are_names and is_followed else 0
    return 0
