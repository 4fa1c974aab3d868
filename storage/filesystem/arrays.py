"""NumPy files, and integers packed into as few bytes as they need."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from spanwise.storage.filesystem.location import Location

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Vectors = NDArray[np.float32]
Tokens = NDArray[np.integer[Any]]

_WORD_BYTES = 8
HEADER_BYTES = 128  # Of a `.npy` file.


def npy_bytes(rows: int, blocks: Iterable[NDArray[Any]]) -> Iterator[bytes | memoryview]:
    """Yield the content of a `.npy` file of so many `rows`, a block of them at a time."""
    for number, block in enumerate(map(np.ascontiguousarray, blocks)):
        if not number:
            header = io.BytesIO()
            about = npy.header_data_from_array_1_0(block) | {"shape": (rows, *block.shape[1:])}
            npy.write_array_header_1_0(header, about)
            yield header.getvalue()
        yield block.reshape(-1).view(np.uint8).data


def map_array(path: Path) -> NDArray[Any]:
    """Map a `.npy` file read-only. Unlike `numpy.memmap`, this keeps no file descriptor open."""
    buffer, shape, dtype, offset = _map(path)
    return np.ndarray(shape, dtype, buffer, offset)


def read_rows(file: Location, rows: range) -> NDArray[Any]:
    """Read some neighbouring rows of a two-dimensional `.npy` file and no other bytes, on a disk or an object store."""
    with file.open() as stream:
        (_, width), dtype, offset = _header(stream.read(HEADER_BYTES))
        values = np.empty((len(rows), width), dtype)
        stream.seek(offset + rows.start * width * dtype.itemsize)
        stream.readinto(values.reshape(-1).view(np.uint8))
    return values


def pack(values: NDArray[np.integer[Any]], largest: int, *, big_endian: bool = False) -> NDArray[np.uint8]:
    """Return (values, width) bytes, with the least width that holds `largest`."""
    width = max(1, (largest.bit_length() + 7) // 8)
    digits = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), values.itemsize)
    if width == values.itemsize and not big_endian:
        return digits
    packed = np.zeros((len(values), width), np.uint8)
    for digit in range(min(width, values.itemsize)):  # By column, this is several times faster than one copy.
        packed[:, width - 1 - digit if big_endian else digit] = digits[:, digit]
    return packed


def map_packed(path: Path) -> tuple[NDArray[np.uint64], int]:
    """Map a file of packed integers as `(words, shift)`: entry i is `words[i] >> shift`.

    Each word is the eight bytes that end with its entry, so one load reads an entry of any width. The first
    words reach back into the file's header.
    """
    buffer, (count, width), _, offset = _map(path)
    spare = _WORD_BYTES - width
    return np.ndarray((count,), "<u8", buffer, offset - spare, strides=(width,)), 8 * spare


def _map(path: Path) -> tuple[memoryview, tuple[int, ...], np.dtype[Any], int]:
    with pa.memory_map(str(path)) as file:
        buffer = memoryview(file.read_buffer())
    return buffer, *_header(buffer[:HEADER_BYTES])


def _header(data: bytes | memoryview) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    header = io.BytesIO(data)
    npy.read_magic(header)
    shape, _, dtype = npy.read_array_header_1_0(header)
    return shape, dtype, header.tell()
