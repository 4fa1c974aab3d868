"""Reading a range of a Parquet file's rows in small batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spanwise.storage.errors import InputError, is_corrupt_parquet
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.streams import open_plain

_BATCH_BYTES = 1 << 22
_MOST_BATCH_BYTES = 1 << 25
_BATCH_ROWS = 1024


def batches(file: Location, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the rows from `start` to `stop`, each batch with the index of its first row."""
    with open_source(file) as source:
        try:
            yield from _rows(file, source, start, stop)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and not is_corrupt_parquet(error):
                raise
            raise InputError(f"{file} is not a whole Parquet file ({error}).\nCopy or download it again.") from None


@contextmanager
def open_source(file: Location) -> Iterator[Any]:
    """Open a Parquet file for random access, also if it lies inside another compression."""
    with open_plain(file) as stream:
        source = stream if stream.seekable() else pa.BufferReader(stream.read(MAX_RECORD_BYTES))
        if source is not stream and stream.peek(1):
            raise InputError(
                f"{file} is Parquet inside another compression, and over {MAX_RECORD_BYTES >> 20} MiB.\n"
                "Decompress it; Parquet compresses its own columns."
            )
        yield source


def records(first_row: int, batch: pa.RecordBatch) -> Iterator[Record]:
    """Yield a batch's rows as records. `first_row` is its place in the file, from 0."""
    try:
        yield from (Record(number, row, unit="row") for number, row in enumerate(batch.to_pylist(), first_row + 1))
    except (UnicodeDecodeError, OverflowError) as error:
        if len(batch) == 1:
            yield Record(first_row + 1, {}, f"a value cannot be read ({error})", unit="row")
        else:
            for offset in range(len(batch)):
                yield from records(first_row + offset, batch.slice(offset, 1))


def _rows(file: Location, source: Any, start: int, stop: int | None) -> Iterator[tuple[int, pa.RecordBatch]]:
    reader = pq.ParquetFile(source, buffer_size=_BATCH_BYTES, pre_buffer=False)
    stop = reader.metadata.num_rows if stop is None else stop
    end = 0
    for index in range(reader.num_row_groups):
        group = reader.metadata.row_group(index)
        row = end
        end = end + group.num_rows
        if end <= start or row == end:
            continue
        if (expanded := _expanded_row_bytes(source, reader.metadata, index)) > MAX_RECORD_BYTES:
            raise InputError(
                f"{file}, from row {row + 1}: a row expands to over the limit of {MAX_RECORD_BYTES >> 20} MiB.\n"
                "Split it into smaller records."
            )
        usual = _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
        size = max(1, min(_BATCH_ROWS, usual, _MOST_BATCH_BYTES // expanded))
        for batch in reader.iter_batches(size, row_groups=[index], use_threads=False):
            if row >= stop:
                return
            if row + len(batch) > start:
                yield max(row, start), batch[max(0, start - row) : stop - row]
            row += len(batch)


def _expanded_row_bytes(source: Any, metadata: pq.FileMetaData, index: int) -> int:
    """Return a bound on the bytes of a row. A group's stated size counts a dictionary's texts only once."""
    group = metadata.row_group(index)
    size = 0
    for column in map(group.column, range(group.num_columns)):
        longest = 8
        if column.has_dictionary_page and column.physical_type == "BYTE_ARRAY":
            path = [column.path_in_schema]
            reader = pq.ParquetFile(
                source, metadata=metadata, read_dictionary=path, buffer_size=_BATCH_BYTES, pre_buffer=False
            )
            for first in islice(reader.iter_batches(1, [index], path, use_threads=False), 1):
                longest = max([longest, *map(_longest_word, first.columns)])
        size += longest * column.num_values
    return max(1, size // int(group.num_rows))


def _longest_word(values: pa.Array) -> int:
    """Return the bytes of the longest text in the dictionary behind `values`, which may be nested."""
    if pa.types.is_dictionary(values.type):
        return int(pc.max(pc.binary_length(values.dictionary)).as_py() or 0)
    inner = (
        values.flatten() if pa.types.is_struct(values.type) else [values.values] if hasattr(values, "values") else []
    )
    return max(map(_longest_word, inner), default=0)
