"""Reading a range of a Parquet file's rows in small batches."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.streams import open_plain

_BATCH_BYTES = 1 << 22
_BATCH_ROWS = 1024
_CORRUPT = re.compile(r"thrift|corrupt|page|decompress|end of stream|parquet", re.IGNORECASE)


def batches(file: Location, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the rows from `start` to `stop`, each batch with the index of its first row."""
    with open_plain(file) as stream:
        source = stream if stream.seekable() else pa.BufferReader(_whole(stream.read(MAX_RECORD_BYTES + 1), file))
        try:
            yield from _rows(pq.ParquetFile(source, buffer_size=_BATCH_BYTES, pre_buffer=False), start, stop)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and (error.errno or "AWS" in str(error) or not _CORRUPT.search(str(error))):
                raise
            raise InputError(f"{file} is not a whole Parquet file ({error}).\nCopy or download it again.") from None


def records(first_row: int, batch: pa.RecordBatch) -> Iterator[Record]:
    """Yield a batch's rows as records. `first_row` is its place in the file, from 0."""
    try:
        rows = batch.to_pylist()
    except (UnicodeDecodeError, OverflowError) as error:
        if len(batch) == 1:
            yield Record(first_row + 1, {}, f"a value cannot be read ({error})")
            return
        for offset in range(len(batch)):
            yield from records(first_row + offset, batch.slice(offset, 1))
        return
    for number, fields in enumerate(rows, first_row + 1):
        yield Record(number, fields)


def _rows(reader: pq.ParquetFile, start: int, stop: int | None) -> Iterator[tuple[int, pa.RecordBatch]]:
    stop = reader.metadata.num_rows if stop is None else stop
    end = 0
    for index in range(reader.num_row_groups):
        group = reader.metadata.row_group(index)
        row = end
        end = end + group.num_rows
        if end <= start or row == end:
            continue
        size = min(_BATCH_ROWS, max(1, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
        for batch in reader.iter_batches(size, row_groups=[index], use_threads=False):
            if row >= stop:
                return
            if row + len(batch) > start:
                yield max(row, start), batch[max(0, start - row) : stop - row]
            row += len(batch)


def _whole(data: bytes, file: Location) -> bytes:
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(
            f"{file} is Parquet inside another compression, and over {MAX_RECORD_BYTES >> 20} MiB.\n"
            "Decompress it; Parquet compresses its own columns."
        )
    return data
