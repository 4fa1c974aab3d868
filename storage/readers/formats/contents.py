"""The one path from a user's file to its records: telling its layout, and parsing that."""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice

from spanwise.storage.errors import InputError
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.delimited import parse_delimited
from spanwise.storage.readers.formats.files import DELIMITED_SUFFIXES, JSON_SUFFIXES, PARQUET_SUFFIXES, InputFile
from spanwise.storage.readers.formats.json_records import parse_json, parse_json_lines, spans_lines
from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES, Layout, ReadOptions
from spanwise.storage.readers.formats.plain import parse_lines, parse_paragraphs, parse_text
from spanwise.storage.readers.formats.records import Record, Tally
from spanwise.storage.readers.formats.streams import PARQUET_MAGIC, open_plain, open_utf8
from spanwise.storage.readers.formats.table import Table

BLOCK_BYTES = 1 << 20

_READ_WHOLE = ("json", "csv")
_JSON_LINES = re.compile(rb'\s*\{\s*".*\}\s*?(\n|$)')
_TOO_LARGE = {
    "file": "A text file is one document: pass --text-documents paragraph or line to split it.",
    "json": "Convert it to JSON Lines, one object a line, or split it into several files.",
    "csv": "Convert it to Parquet, or split it into several files.",
}


def read_contents(
    file: InputFile,
    options: ReadOptions,
    otherwise: Layout,
    *,
    whole: bool = False,
    most: int = MAX_RECORD_BYTES,
    header: Sequence[str] | None = None,
) -> Table:
    """Return the records of a file's first megabyte, or of the `whole` of it.

    otherwise: the layout of a file whose name and first bytes say nothing.
    most: how many bytes may be read to finish a line, or a layout that cannot be cut.
    header: the columns of a CSV or TSV file that does not name them.
    """
    if _is_parquet(file, options):
        batches = list(islice(parquet.batches(file.location), None if whole else 1))
        rows = [record for batch in batches for record in parquet.records(*batch)]
        return Table(file, "parquet", rows, sum(batch.nbytes for _, batch in batches))
    with open_utf8(file.location, options.encoding) as stream:
        data = read_block(stream, most)
        layout = _layout(file, options, data, otherwise)
        if whole or layout in _READ_WHOLE:
            data += stream.read(max(0, most + 1 - len(data)))
        complete = not stream.peek(1)
        seekable = stream.seekable()
    if len(data) > MAX_RECORD_BYTES:
        raise too_large(file, None if whole else layout, 1)
    if layout == "csv":
        records = parse_delimited(data, header, cut_short=not complete)
    else:
        is_cut = not complete and (layout == "json" or not data.endswith(b"\n"))
        records = list(parse(data, layout))[: -1 if is_cut else None]
    return Table(file, layout, records, len(data), seekable)


def parse(data: bytes, layout: Layout, first_line: int = 1) -> Iterable[Record]:
    """Return the records in `data`, which is UTF-8. Plain text comes as records with the one field `text`."""
    match layout:
        case "jsonl":
            return parse_json_lines(data, first_line)
        case "json":
            return parse_json(data)
        case "csv":
            return parse_delimited(data)
        case "paragraph":
            return parse_paragraphs(data, first_line)
        case "line":
            return parse_lines(data, first_line)
    return [parse_text(data, first_line)]


def read_table(
    file: InputFile,
    encoding: str | None,
    tally: Tally | None = None,
    *,
    header: Sequence[str] | None = None,
    whole: bool = True,
) -> Table:
    """Return the good records of a table that fits in memory, or only the first of them. `tally` counts the others."""
    most = MAX_RECORD_BYTES if whole else BLOCK_BYTES
    table = read_contents(file, ReadOptions(encoding=encoding), "csv", whole=whole, most=most, header=header)
    file.require_unchanged()
    return table.usable(tally)


def read_lines(file: InputFile, encoding: str | None, tally: Tally | None = None) -> Table:
    """Return the good lines of a text file, each as a record with the one field `text`."""
    table = read_contents(file, ReadOptions("text", encoding), "line", whole=True)
    file.require_unchanged()
    return table.usable(tally)


def read_text(file: InputFile, encoding: str | None) -> str:
    """Return the whole of a file as text."""
    (record,) = read_contents(file, ReadOptions("text", encoding), "file", whole=True).records
    file.require_unchanged()
    if record.problem:
        raise InputError(f"{record.place(file)}: {record.problem}.\nFix the file, or leave it out.")
    return str(record.fields["text"])


def read_head(file: InputFile, encoding: str | None) -> str:
    """Return the first lines of a file, to tell its kind by."""
    with open_utf8(file.location, encoding) as stream:
        return stream.read(1 << 14).decode(errors="replace")


def read_block(stream: io.BufferedReader, most: int = MAX_RECORD_BYTES) -> bytes:
    """Return about a megabyte, and up to `most` bytes more to end with a line."""
    return stream.read(BLOCK_BYTES) + stream.readline(most)


def describe_file(file: InputFile, encoding: str | None) -> dict[str, object]:
    """Return the file's row of the table `input_files`."""
    if _is_parquet(file, ReadOptions()):
        digest = file.location.checksum()
    else:
        with open_utf8(file.location, encoding) as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    file.require_unchanged()
    return {"path": file.location.uri, "bytes": file.size, "sha256": digest}


def too_large(file: InputFile, layout: Layout | None, line: int) -> InputError:
    """Return the error for a record, or without a `layout` a file, that is over the limit."""
    limit = f"{MAX_RECORD_BYTES >> 20} MiB"
    if not layout:
        return InputError(f"{file.location} holds over {limit}.\nSplit it into several files.")
    remedy = _TOO_LARGE.get(layout, "Split it into smaller records.")
    return InputError(f"{file.location}, line {line}: a record is over the limit of {limit}.\n{remedy}")


def _is_parquet(file: InputFile, options: ReadOptions) -> bool:
    if options.format != "auto" or file.suffix in PARQUET_SUFFIXES:
        return options.format in ("auto", "parquet")
    with open_plain(file.location) as stream:
        return stream.peek().startswith(PARQUET_MAGIC + b"\x15")


def _layout(file: InputFile, options: ReadOptions, head: bytes, otherwise: Layout) -> Layout:
    guessed = options.format == "auto"
    if options.format == "jsonl" or (guessed and file.suffix in JSON_SUFFIXES):
        return "json" if spans_lines(head) else "jsonl"
    if guessed and file.suffix not in (".txt", ".md") and _JSON_LINES.match(head):
        return "jsonl"
    return "csv" if options.format == "csv" or (guessed and file.suffix in DELIMITED_SUFFIXES) else otherwise
