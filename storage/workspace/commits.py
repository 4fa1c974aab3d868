"""Outputs of units, which are whole or absent on a disk or an object store.

<store>/<key>/<attempt>/...    each attempt writes to a folder of its own
<store>/<key>/commit.json      written last; names the attempt, with each file's size and checksum
"""

from __future__ import annotations

import hashlib
import json
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from typing_extensions import TypeVar

from spanwise.storage.errors import VERIFY_REMEDY, SpanwiseError, require_readable
from spanwise.storage.filesystem.arrays import npy_bytes
from spanwise.storage.filesystem.cache import local_copy
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.summaries import read_summary, summary_values

Summary = TypeVar("Summary", covariant=True, default=object)
Typed = TypeVar("Typed")

FORMAT_VERSION = 1

_COMMIT = "commit.json"
_DAMAGED = "DAMAGED"
_CHECKED_BYTES = 2 << 20  # Milliseconds of hashing. It covers the buckets of a vocabulary of 500,000.


@dataclass(frozen=True)
class Output(Generic[Summary]):
    """What one unit wrote: its files, and a summary small enough for the driver."""

    key: UnitKey
    folder: Location
    files: dict[str, dict[str, Any]]
    summary: Summary

    def record(self) -> dict[str, Any]:
        """Describe the output with no absolute path, so that a workspace can move."""
        summary = summary_values(self.summary)
        return {"key": self.key, "attempt": self.folder.name, "files": self.files, "summary": summary}

    def typed(self, summary_type: type[Typed]) -> Output[Typed]:
        """Return the same output, with its stored summary read as a `summary_type`."""
        return Output(self.key, self.folder, self.files, read_summary(summary_type, self.summary))

    def local(self, name: str) -> Path:
        """Return a path on this machine with the content of one file."""
        self.require_intact(name)
        return local_copy(self.folder / name, self.files[name]["size"], self.files[name]["sha256"])

    def require_intact(self, name: str) -> None:
        """Refuse a small local file that does not match its checksum. Only `verify` reads the whole of a large one."""
        file = self.folder / name
        expected = self.files[name]
        if (
            file.is_local
            and expected["size"] <= _CHECKED_BYTES
            and _checksum(file, file.fingerprint()) != expected["sha256"]
        ):
            raise SpanwiseError(f"{self.verify()}.\n{VERIFY_REMEDY}")

    @contextmanager
    def as_folder(self) -> Iterator[Path]:
        """Yield a local folder with the files."""
        if self.folder.is_local:
            for name in self.files:
                self.require_intact(name)
            yield Path(self.folder.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            for name in self.files:
                (self.folder / name).copy_to(Location.parse(folder) / name)
            yield Path(folder)

    def read_array(self, name: str) -> NDArray[Any]:
        """Return the array in one `.npy` file."""
        return np.asarray(np.load(self.local(name)))

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Return the `columns` of one Parquet file. Default: all."""
        import pyarrow.parquet as pq

        self.require_intact(name)
        with (self.folder / name).open() as file:
            return pq.ParquetFile(file).read(columns)

    def integrity_error(self) -> str | None:
        """Return what is wrong with the files, as far as a listing shows; None if nothing is."""
        sizes = {entry.location.name: entry.size for entry in self.folder.entries()}
        for name, expected in self.files.items():
            if name not in sizes:
                return f"{self.folder / name} is missing"
            if sizes[name] != expected["size"]:
                return f"{self.folder / name} has {sizes[name]:,} bytes, not {expected['size']:,}"
        return (self.folder / _DAMAGED).read_bytes().decode() if _DAMAGED in sizes else None

    def verify(self) -> str | None:
        """Read every byte, and return what is wrong. A wrong checksum is noted beside the files, so it stays known."""
        mark = self.folder / _DAMAGED
        for name, expected in self.files.items():
            file = self.folder / name
            if file.is_file() and file.size() == expected["size"] and file.checksum() != expected["sha256"]:
                problem = f"{file} does not match its checksum"
                with suppress(OSError):  # The workspace may be read-only.
                    mark.write_bytes(problem.encode())
                return problem
        if mark.is_file():
            mark.remove()
        return self.integrity_error()


@dataclass
class Attempt:
    """One try at a unit. Nothing that it writes is used until `commit`."""

    key: UnitKey
    folder: Location
    files: dict[str, dict[str, Any]] = field(default_factory=dict)

    def write(self, name: str, *parts: bytes | memoryview) -> None:
        """Write a file that holds `parts`, one after the other."""
        self.stream(name, parts)

    def copy(self, file: Location) -> None:
        """Write a copy of `file` under its name, without holding all of it."""
        self.stream(file.name, file.blocks())

    def stream(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        """Like `write`, but each part is written as it comes."""
        digest = hashlib.sha256()
        with (self.folder / name).writer() as file:
            for part in parts:
                digest.update(part)
                file.write(part)
            self.files[name] = {"size": file.tell(), "sha256": digest.hexdigest()}

    def write_folder(self, folder: Path) -> None:
        """Write each file of a local folder."""
        for file in sorted(folder.iterdir()):
            self.copy(Location.parse(file))

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        """Write an array as a `.npy` file."""
        self.write_rows(name, len(array) if array.ndim else 1, [array])

    def write_rows(self, name: str, rows: int, blocks: Iterable[NDArray[Any]]) -> None:
        """Write a `.npy` file of so many `rows` from its blocks, of which there must be one at least."""
        self.stream(name, npy_bytes(rows, blocks))

    def write_table(self, name: str, table: pa.Table, rows_per_group: int | None = None) -> None:
        """Write a table as a Parquet file."""
        import pyarrow.parquet as pq

        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, compression="zstd", row_group_size=rows_per_group)
        self.write(name, memoryview(buffer.getvalue()))

    def commit(self, summary: Typed) -> Output[Typed]:
        """Make what was written the unit's output, and return it."""
        # Through JSON, so that a fresh summary and a reused one have the same types.
        output = Output(self.key, self.folder, self.files, json.loads(json.dumps(summary_values(summary))))
        (self.folder.parent / _COMMIT).write_json({"format_version": FORMAT_VERSION, **output.record()})
        return output.typed(type(summary))


@dataclass(frozen=True)
class UnitStore:
    """A folder of unit outputs, by key."""

    root: Location

    def attempt(self, key: UnitKey) -> Attempt:
        """Return a new attempt at a unit, with a folder of its own."""
        return Attempt(key, self.root / key / secrets.token_hex(4))

    def output(self, record: dict[str, Any]) -> Output:
        """Return the output that `Output.record` described."""
        return Output(record["key"], self.root / record["key"] / record["attempt"], record["files"], record["summary"])

    def committed(self, key: str) -> Output | None:
        """Return the unit's last committed output, valid or not."""
        file = self.root / key / _COMMIT
        try:
            record = file.read_json()
            version = record["format_version"]
            output = self.output(record)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        require_readable("unit", version, FORMAT_VERSION, file)
        return output

    def valid_output(self, key: str) -> Output | None:
        """Return the unit's output if it can be used."""
        output = self.committed(key)
        return output if output and not output.integrity_error() else None

    def adopt(self, output: Output, names: Iterable[str]) -> Output:
        """Return a copy in this store of those of `names` that `output` has, under the same key."""
        if adopted := self.valid_output(output.key):
            return adopted
        attempt = self.attempt(output.key)
        for name in output.files.keys() & names:
            attempt.copy(output.folder / name)
        return attempt.commit(None)

    def remove(self, key: str) -> None:
        """Delete a unit with all its attempts."""
        (self.root / key / _COMMIT).remove()  # First, so that the unit is absent and never partial.
        (self.root / key).remove()

    def stored_keys(self) -> list[str]:
        """Return the keys of the units that have a folder, committed or not."""
        return [entry.location.name for entry in self.root.entries() if entry.is_folder]


@lru_cache(maxsize=4096)
def _checksum(file: Location, _fingerprint: str) -> str:
    return file.checksum()
