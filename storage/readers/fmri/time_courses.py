"""Numbers in text with a row for each volume: the time courses of regions, and estimates of motion."""

import math
import re

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.readers.formats.contents import read_head, read_text
from spanwise.storage.readers.formats.delimited import parse_delimited
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.table import Table, is_called
from spanwise.storage.readers.formats.values import as_number

TEXT_SUFFIXES = (".txt", ".tsv", ".csv", ".1d")

_CELL = re.compile(r'[^\s,;|"]+')
_SPACED_CELL = re.compile(r'"[^"]*"|\S+')
_SPACED_WITH_COMMAS = re.compile(r" *([^\s,;]+(,\d[^\s,;]*)? +)+[^\s,;]+(,\d[^\s,;]*)? *")  # Its commas are decimal.
# A spreadsheet's error in the first column, such as #N/A or #DIV/0!, starts a volume and not a comment.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_MISSING = ("nan", "n/a", "na")
_CLOCKS = ("time", "seconds", "tr", "volume", "frame", "index")
_NAME_COLUMNS = ("name", "label", "region")


def holds_numbers(file: InputFile, encoding: str | None) -> bool:
    """Return whether a file's first rows are nearly all numbers, as those of words and of notes are not."""
    head = read_head(file, encoding)
    _, *rows = head.strip().splitlines() or [""]
    if not rows:  # It is empty, which is for the reader to say; or its names fill all that was read.
        return not head.strip() or file.size > len(head.encode())
    cells = _CELL.findall(" ".join(row for row in rows if not _COMMENT.match(row)))
    return sum(map(_is_number, cells)) > 0.9 * len(cells)


def read_columns(file: InputFile, encoding: str | None, unnamed: str) -> tuple[list[str], Floats]:
    """Return the columns' names, and their values as (rows, columns). A missing value is NaN.

    A column of times or of row numbers is left out. unnamed: without a header, the columns are `unnamed_1` and so on.
    """
    lines = ["" if _COMMENT.match(line) else line for line in read_text(file, encoding).splitlines()]
    filled = [number for number, line in enumerate(lines) if _CELL.search(line)]
    if not filled:
        raise InputError(f"{file.location} is empty.\nGive it a row of numbers for each volume, or leave it out.")
    last = lines[filled[-1]]
    separator = next((each for each in "\t;|," if each in last.strip()), None)
    if not separator or _SPACED_WITH_COMMAS.fullmatch(last):
        separator = "\t"
        lines = [separator.join(cell.strip('"') for cell in _SPACED_CELL.findall(line)) for line in lines]
    # Elsewhere such a row is passed over. Here that would move every later volume.
    if blank := [
        at for at in range(filled[1 % len(filled)], filled[-1]) if separator in lines[at] and at not in filled
    ]:
        raise InputError(
            f"{file.location}, line {blank[0] + 1}: a volume has no values.\nFill them in, or delete the line."
        )
    first = lines[filled[0]].rstrip().rstrip(separator)
    header = None if _is_header(first, last) else default_names(unnamed, first.count(separator) + 1)
    table = Table(file, "csv", parse_delimited("\n".join(lines).encode(), header), file.size)
    names = [name for name in table.others() if not is_called(name, _CLOCKS)]
    rows = table.convert(lambda record: [math.nan if (x := record.real(name)) is None else x for name in names])
    if not rows or not names:
        raise InputError(f"{file.location} has no numbers.\nGive it a row of them for each volume, or leave it out.")
    return names, np.array(rows)


def default_names(word: str, count: int) -> list[str]:
    """Return the names of so many columns that have none."""
    return [f"{word}_{number}" for number in range(1, count + 1)]


def read_names(file: InputFile, encoding: str | None) -> list[str]:
    """Return the names of regions: one on each line, or a table's column `name`."""
    text = read_text(file, encoding)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not any(is_called(cell, _NAME_COLUMNS) for cell in _CELL.findall("".join(lines[:1]))):
        return lines
    table = Table(file, "csv", parse_delimited(text.encode()), file.size)
    column = table.find(_NAME_COLUMNS)
    return table.convert(lambda record: record.text(column).strip()) if column else lines


def _is_number(cell: str) -> bool:
    return as_number(cell) is not None or cell.lower() in _MISSING


def _is_header(first: str, last: str) -> bool:
    """Names may be an atlas's numbers. Those are whole and rise, above values that are not whole."""
    cells = _CELL.findall(first)
    if all(cell.isdecimal() for cell in cells):
        numbers = list(map(int, cells))
        return len(numbers) > 1 and numbers == sorted(set(numbers)) and "." in last
    return 2 * sum(map(_is_number, cells)) < len(cells)
