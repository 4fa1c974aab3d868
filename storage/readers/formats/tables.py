"""Reading a whole CSV, TSV, JSON Lines or Parquet file that fits in memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from spanwise.storage.errors import InputError, bad_record
from spanwise.storage.keys import checksum
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.delimited import parse_delimited
from spanwise.storage.readers.formats.files import JSON_SUFFIXES, PARQUET_SUFFIXES, InputFile
from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES
from spanwise.storage.readers.formats.records import SPANS_LINES, Record, parse
from spanwise.storage.readers.formats.streams import open_utf8

Item = TypeVar("Item")

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *JSON_SUFFIXES, *PARQUET_SUFFIXES)

# CoLA is the one GLUE task without a header.
_COLA = re.compile(r"\s*[\w-]+\t[01]\t[*?]*\t[^\t\r\n]+(?![^\r\n])")
_COLA_HEADER = ("source", "acceptable", "mark", "sentence")


def read_text(file: InputFile, encoding: str | None) -> str:
    """Return the whole of a file as text."""
    (record,) = parse(_read(file, encoding), "file")
    if record.problem:
        raise InputError(f"{file.location}, line {record.number}: {record.problem}.\nFix the file, or leave it out.")
    return str(record.fields["text"])


def read_head(file: InputFile, encoding: str | None) -> str:
    """Return the first lines of a file, to tell its format by."""
    with open_utf8(file.location, encoding) as stream:
        return stream.read(1 << 14).decode(errors="replace")


def read_records(
    file: InputFile,
    encoding: str | None,
    left_out: Counter[str] | None = None,
    *,
    skippable: bool = True,
    header: Sequence[str] | None = None,
) -> list[Record]:
    """Return the records that hold anything. A bad one stops the run, unless `left_out` is there to count it.

    header: the columns of a CSV or TSV file that does not name them.
    """
    parsed = (record if skippable else replace(record, fatal=True) for record in _records(file, encoding, header))
    records = convert(file, parsed, lambda record: record, left_out)
    return [record for record in records if any(value is not None for value in record.fields.values())]


def convert(
    file: InputFile, records: Iterable[Record], change: Callable[[Record], Item], left_out: Counter[str] | None
) -> Iterator[Item]:
    """Yield `change` of each record. One for which it raises ValueError is bad."""
    for record in records:
        try:
            if record.problem:
                raise ValueError(record.problem)
            yield change(record)
        except ValueError as error:
            if left_out is None or record.fatal:
                raise bad_record(place(file, record.number), error, skippable=not record.fatal) from None
            left_out["bad"] += 1


def describe_file(file: InputFile, encoding: str | None) -> dict[str, object]:
    """Return the file's row of the table `input_files`."""
    digest = file.location.checksum() if file.suffix in PARQUET_SUFFIXES else checksum(_read(file, encoding))
    return {"path": file.location.uri, "bytes": file.size, "sha256": digest}


def place(file: InputFile, number: int) -> str:
    """Return a file and a line or a row of it, for an error message."""
    return f"{file.location}, {'row' if file.suffix in PARQUET_SUFFIXES else 'line'} {number}"


def _records(file: InputFile, encoding: str | None, header: Sequence[str] | None) -> Iterator[Record]:
    if file.suffix in PARQUET_SUFFIXES:
        return (record for batch in parquet.batches(file.location) for record in parquet.records(*batch))
    if file.suffix in JSON_SUFFIXES:
        data = _read(file, encoding)
        return parse(data, "json" if SPANS_LINES.match(data) else "jsonl")
    text = read_text(file, encoding)
    return parse_delimited(text, _COLA_HEADER if _COLA.match(text) else header)


def _read(file: InputFile, encoding: str | None) -> bytes:
    with open_utf8(file.location, encoding) as stream:
        data = stream.read(MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(f"{file.location} holds over {MAX_RECORD_BYTES >> 20} MiB.\nSplit it into several files.")
    return data
