"""Copying a file without some of its records. The others keep their bytes, or in Parquet and JSON their values."""

import json
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.delimited import parse_delimited
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.json_records import records_in
from spanwise.storage.readers.formats.options import Layout
from spanwise.storage.readers.formats.plain import BLANK_LINES, count_lines
from spanwise.storage.readers.formats.streams import open_plain, open_utf8
from spanwise.storage.writers.streams import codec_of, open_compressed, write_like

_SPACE = re.compile(r"[\s\ufeff]*")
_INDENT = re.compile(r"\s*[\[{]\r?\n([ \t]*)")
_ROW_GROUP_BYTES = 64 << 20


@dataclass(frozen=True)
class Stretch:
    """A run of a file's records, as it was read: its bytes in UTF-8 (-1 for the rest), and the records to leave out."""

    size: int
    first_line: int
    dropped: Collection[int]


def copy_without(
    file: InputFile,
    layout: Layout,
    encoding: str | None,
    stretches: Sequence[Stretch],
    target: Location,
    header: Sequence[str] | None = None,
) -> None:
    """Write `file` to `target` without the records that its `stretches` drop. A dropped whole file has no copy."""
    dropped = {number for stretch in stretches for number in stretch.dropped}
    file.require_unchanged()
    if not dropped and codec_of(file.location) == codec_of(target):
        file.location.copy_to(target)
    elif not dropped:
        with open_plain(file.location) as stream, open_compressed(target) as copy:
            shutil.copyfileobj(stream, copy)
    elif layout == "file":
        if target.is_file():  # From an earlier audit.
            target.remove()
    elif layout == "parquet":
        _copy_rows(file, dropped, target)
    else:
        with open_utf8(file.location, encoding) as stream:
            kept = (_kept(file, stream.read(each.size), layout, each, header) for each in stretches)
            write_like(file, encoding, target, kept)
    file.require_unchanged()


def json_like(original: str, values: Sequence[Any]) -> bytes:
    """Return `values` as JSON, one after the other, with the indent and the escapes of `original`."""
    indent = match[1] if (match := _INDENT.match(original)) else None
    texts = (json.dumps(value, indent=indent, ensure_ascii=original.isascii()) + "\n" for value in values)
    return "".join(texts).encode(errors="backslashreplace")


def _kept(file: InputFile, data: bytes, layout: Layout, stretch: Stretch, header: Sequence[str] | None) -> bytes:
    if not stretch.dropped:
        return data
    if layout == "json":
        try:
            return json_like(text := data.decode(), list(_kept_values(text, stretch.dropped)))
        except ValueError as error:
            raise InputError(f"{file.location} cannot be copied: {error}.\nFix its bad records first.") from None
    if layout == "paragraph":
        return b"".join(_kept_paragraphs(data, stretch))
    lines = data.splitlines(keepends=True)
    dropped = stretch.dropped
    if layout == "csv":  # A row may have several lines.
        firsts = [*(record.number for record in parse_delimited(data, header)), len(lines) + 1]
        dropped = {line for first, end in pairwise(firsts) if first in dropped for line in range(first, end)}
    return b"".join(line for number, line in enumerate(lines, stretch.first_line) if number not in dropped)


def _kept_paragraphs(data: bytes, stretch: Stretch) -> Iterator[bytes]:
    line = stretch.first_line
    for start, end in pairwise([0, *(gap.end() for gap in BLANK_LINES.finditer(data)), len(data)]):
        if line not in stretch.dropped:
            yield data[start:end]
        line += count_lines(data, start, end)


def _kept_values(text: str, dropped: Collection[int]) -> Iterator[Any]:
    """Records are counted as `parse_json` counts them."""
    decoder = json.JSONDecoder()
    number = 1
    position = 0
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, start)
        rows = records_in(value, opens_file=not start)
        kept = [place for place in range(len(rows)) if number + place not in dropped]
        number += len(rows)
        if isinstance(value, list):
            yield [value[place] for place in kept]
        elif rows != [value]:
            yield _frame_of(value, kept)
        elif kept:
            yield value


def _frame_of(frame: dict[str, Any], kept: Sequence[int]) -> dict[str, Any]:
    if isinstance(frame.get("data"), list):
        return frame | {name: [frame[name][place] for place in kept] for name in ("index", "data") if name in frame}
    index = list(next(iter(frame.values())))
    return {name: {index[place]: column[index[place]] for place in kept} for name, column in frame.items()}


def _copy_rows(file: InputFile, dropped: Collection[int], target: Location) -> None:
    with parquet.open_source(file.location) as source:
        reader = pq.ParquetFile(source)
        codec = reader.metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE")
        schema = reader.schema_arrow
    with open_compressed(target) as stream, pq.ParquetWriter(stream, schema, compression=codec) as writer:
        waiting = []
        size = 0
        for first, batch in parquet.batches(file.location):
            waiting.append(batch.filter([first + row + 1 not in dropped for row in range(len(batch))]))
            size += batch.nbytes
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(waiting, schema))
                waiting = []
                size = 0
        writer.write_table(pa.Table.from_batches(waiting, schema))
