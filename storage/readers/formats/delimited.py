"""CSV and TSV as records. Every field stays text: `null` and `NA` are words like any other.

The parser is the standard one. After an unclosed quotation mark pyarrow's joins rows, and DuckDB's rejects them as one.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES
from spanwise.storage.readers.formats.plain import parse_text
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.values import as_number, has_decimal_commas

_QUOTED = re.compile(r'"[^"]*"')
_ESCAPED = re.compile(r'"[^"]*(?:""[^"]*)+"')
_SPACED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')
_EXCEL_HINT = re.compile(r"sep=.\s*")
_LINES_TO_TELL_BY = 12
_LONGEST_FIRST_ROW = 1000  # In lines.
# CoLA is the one GLUE task without a header.
_COLA = re.compile(r"\s*[\w-]+\t[01]\t[*?]*\t[^\t\r\n]+(?![^\r\n])")
_COLA_HEADER = ("source", "acceptable", "mark", "sentence")


@dataclass(frozen=True)
class _Dialect:
    """The lines from the header on, and one way to read them."""

    lines: list[str]
    skipped: int
    header: Sequence[str] | None
    separator: str
    quoted: bool


def parse_delimited(data: bytes, header: Sequence[str] | None = None, *, cut_short: bool = False) -> list[Record]:
    """Return the rows under the header, which also tells the separator.

    header: the columns of a file that does not name them.
    cut_short: whether the file goes on, so that the last row may not be whole. It is then left out.
    """
    csv.field_size_limit(MAX_RECORD_BYTES)
    text = data.decode(errors="surrogateescape")  # A byte that is not UTF-8 spoils only its own row.
    header = _COLA_HEADER if _COLA.match(text) else header
    lines = io.StringIO(text, newline="").readlines()
    skipped = next((n for n, line in enumerate(lines) if line.strip() and not _EXCEL_HINT.fullmatch(line)), len(lines))
    title = 0 if header else _title_lines(lines[skipped : skipped + _LINES_TO_TELL_BY])
    if title and _looks_like_data(lines[skipped + title : skipped + _LINES_TO_TELL_BY]):
        problem = f"it could be a row with more fields than the header on line {skipped + 1}, or a header under a title"
        return [Record(skipped + title + 1, {}, f"{problem}. Name every column, or delete the title", fatal=True)]
    skipped += title
    first = "".join(lines[skipped : skipped + 1])
    if header and first.startswith('"'):  # The first row is data, and its first field may span lines.
        first = '""' + _QUOTED.sub("", "".join(lines[skipped:][:_LONGEST_FIRST_ROW])).partition("\n")[0]
    separator = _separator(first)
    usual = _Dialect(lines[skipped:], skipped, header, separator, separator != "\t" or first.startswith('"'))
    readings = (list(_records(table))[: -1 if cut_short else None] for table in _dialects(usual))
    records = next(readings)
    if any(record.problem for record in records):
        records = next((other for other in readings if not any(record.problem for record in other)), records)
    if separator != "," and has_decimal_commas([v for record in records for v in record.fields.values()], separator):
        for record in records:
            record.decimal_comma = True
    return records


def _dialects(usual: _Dialect) -> Iterator[_Dialect]:
    """Yield the ways to read a table. One after the first counts only if every row is whole in it.

    Between tabs a quotation mark is usually ordinary text, but pandas and Excel quote a field with a line break.
    R writes a backslash before a quotation mark, and no name above the names of its rows.
    """
    yield usual
    if not usual.quoted:
        yield replace(usual, quoted=True)
    escaped = replace(usual, lines=[line.replace('\\"', '""') for line in usual.lines])
    if usual.quoted:
        yield escaped
    first_cells = [line.partition(usual.separator)[0].strip('"') for line in usual.lines[1:_LINES_TO_TELL_BY]]
    if not usual.header and (usual.lines[0].startswith('"') or all(map(str.isdecimal, first_cells))):
        yield replace(escaped, lines=['""' * usual.quoted + usual.separator + usual.lines[0], *escaped.lines[1:]])


def _records(table: _Dialect) -> Iterator[Record]:
    header = table.header
    for line, last_line, row in _rows(table):
        # Skipping a row that has swallowed other lines would drop those in silence.
        swallows = last_line > line
        if isinstance(row, csv.Error) and swallows:
            yield Record(line, {}, f"a quotation mark opens a field and does not close it ({row})", fatal=True)
        elif isinstance(row, csv.Error):
            yield Record(line, {}, f'a quoted field is malformed ({row}); inside one, write " as ""', fatal=not header)
        elif not (content := " ".join(row)).strip():
            continue
        elif (as_text := parse_text(content.encode(errors="surrogateescape"), line)).problem:
            yield replace(as_text, fatal=not header)
        elif header is None:
            header = [name.strip() for name in row]
            while not header[-1]:
                header.pop()
            if problem := _header_problem(header):
                yield Record(line, {}, problem, fatal=True)
        elif len(row) < len(header) or "".join(row[len(header) :]).strip():
            yield Record(line, {}, f"{len(row)} fields, but the header has {len(header)}", fatal=swallows)
        # The header comes again where files were joined.
        elif [field.strip().removeprefix("\ufeff") for field in row[: len(header)]] != header:
            yield Record(line, dict(zip(header, row, strict=False)))


def _rows(table: _Dialect) -> Iterator[tuple[int, int, list[str] | csv.Error]]:
    """Yield each row, or what is wrong with it, after its first line and its last."""
    spaced = table.quoted and f"{table.separator} " in _QUOTED.sub("", "".join(table.lines[:1]))
    quoting: Any = csv.QUOTE_MINIMAL if table.quoted else csv.QUOTE_NONE
    reader = csv.reader(table.lines, delimiter=table.separator, quoting=quoting, skipinitialspace=spaced, strict=True)
    # Between tabs, Excel quotes each field that has a comma, and pandas each that has a quotation mark.
    commas_quoted = not table.quoted and not any("," in _QUOTED.sub("", line) for line in table.lines)

    def unquoted(field: str) -> str:
        is_quoted = _ESCAPED.fullmatch(field) or (commas_quoted and "," in field and _QUOTED.fullmatch(field))
        return field[1:-1].replace('""', '"') if is_quoted else field

    while reader.line_num < len(table.lines):
        line = table.skipped + reader.line_num + 1
        row: list[str] | csv.Error
        try:
            row = next(reader) if table.quoted else list(map(unquoted, next(reader)))
        except csv.Error as error:
            row = error
        yield line, table.skipped + reader.line_num, row


def _header_problem(header: Sequence[str]) -> str | None:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        return f"the header has {repeated[0]!r} twice"
    if len(header) == 1 and header[0].count(" ") > 2:
        return f"{header[0]!r:.60} could be the header, or the first record. Put a name of up to three words there"
    return None


def _separator(line: str) -> str:
    if _SPACED_NAMES.fullmatch(line):
        return " "
    return "\t" if "\t" in line else max(",;|", key=_QUOTED.sub("", line).count)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.rstrip().rstrip(separator)], delimiter=separator))]


def _title_lines(lines: Sequence[str]) -> int:
    """Count the lines of a title above the header: phrases alone on their lines, over a row of distinct short names.

    One word alone is taken for the header of a single column, unless separators or an empty line set it off.
    """
    for number, line in enumerate(lines[:-1]):
        separator = _separator(line)
        names = _cells(line, separator)
        if len(list(filter(None, names))) > 1 and not line.startswith("#"):
            above = [each.strip() for each in lines[:number]]
            is_set_off = any(" " in each or not each or each.endswith(separator) for each in above[:1] + above[-1:])
            are_names = len(set(names)) == len(names) and all(len(name) < 40 and name.count(" ") < 3 for name in names)
            is_followed = lines[number + 1].count(separator) >= len(names) - 1
            return number if is_set_off and are_names and is_followed else 0
    return 0


def _looks_like_data(lines: Sequence[str]) -> bool:
    """Return whether the first of `lines` has a number, or a value that comes again in its column in another row."""
    separator = _separator(lines[0])
    first, *below = (_cells(line, separator) for line in lines)
    recurs = any(name and name == cell for row in below if row != first for name, cell in zip(first, row, strict=False))
    return recurs or any(as_number(name) is not None for name in first)
