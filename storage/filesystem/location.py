"""The one filesystem interface: a file or a folder, on a local disk or under `s3://`."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from spanwise.storage.errors import InputError

_S3 = "s3://"
# macOS leaves these beside other files, on any disk but its own. No listing has them.
_FINDER_FILES = ("._", ".DS_Store")
_BLOCK_BYTES = 1 << 22
_LISTING_RETRIES = 100
_REQUESTS_AT_ONCE = 32

Item = TypeVar("Item")
Result = TypeVar("Result")

# Once a run has begun, a store that is away is waited for, about a minute. Before that, a wrong endpoint fails at once.
_ATTEMPTS = "SPANWISE_S3_ATTEMPTS"
STORAGE_RETRIES = {_ATTEMPTS: os.environ.get(_ATTEMPTS, "10")}


@dataclass(frozen=True)
class Entry:
    """One item of a folder's listing."""

    location: Location
    is_folder: bool
    size: int
    modified: datetime | None = None


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or an `s3://` URI, which means the same on every worker."""

    uri: str

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Location:
        """Resolve what a user typed against the current folder."""
        text = os.fspath(text)
        if text.startswith(_S3):
            return cls(text.rstrip("/"))
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://"))
        elif "://" in text:
            raise InputError(f"{text}: only local paths and s3:// URIs are supported.\nCopy it to one of the two.")
        return cls(os.path.normpath(Path(text).expanduser().absolute()))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, relative: str) -> Location:
        return Location(f"{self.uri.rstrip('/')}/{relative}")

    @property
    def is_local(self) -> bool:
        """Whether it is on a disk, and not an object store."""
        return not self.uri.startswith(_S3)

    @property
    def path(self) -> str:
        """The path as `filesystem` takes it."""
        return self.uri.removeprefix(_S3)

    @property
    def filesystem(self) -> fs.FileSystem:
        """The pyarrow filesystem that holds it."""
        if self.is_local:
            return fs.LocalFileSystem()
        env = os.environ.get
        endpoint = env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL")
        region = env("AWS_REGION") or env("AWS_DEFAULT_REGION")
        keys = env("AWS_ACCESS_KEY_ID"), env("AWS_SECRET_ACCESS_KEY"), env("AWS_SESSION_TOKEN")
        return _s3(endpoint, region, keys if all(keys[:2]) else (None, None, None), int(env(_ATTEMPTS) or 3))

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        """The folder that holds it."""
        return Location(self.uri.rpartition("/")[0] or "/")

    def resolved(self) -> Location:
        """Return the same place, with every symbolic link followed."""
        return Location(str(Path(self.path).resolve())) if self.is_local else self

    def is_file(self) -> bool:
        """Return whether a file is there."""
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.File)

    def is_folder(self) -> bool:
        """Return whether a folder is there."""
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.Directory)

    def size(self) -> int:
        """Return the file's size in bytes, or 0 if there is none."""
        return int(self.filesystem.get_file_info(self.path).size or 0)

    def entries(self) -> list[Entry]:
        """List a folder by name; a missing one is empty."""
        infos = sorted(self._listing(recursive=False), key=lambda info: info.base_name)
        listed = (info for info in infos if info.type in (fs.FileType.File, fs.FileType.Directory))
        return [Entry(self / info.base_name, not info.is_file, info.size or 0) for info in listed]

    def names(self) -> list[str]:
        """Return the names in a folder, in any order. On a disk, this is several times quicker than `entries`."""
        if self.is_local and self.is_folder():
            return [name for name in os.listdir(self.path) if not name.startswith(_FINDER_FILES)]  # noqa: PTH208
        return [info.base_name for info in self._listing(recursive=False)]

    def stamps(self) -> dict[str, str]:
        """Return the size and the time of each file in a folder as one text, by the file's name."""
        return {info.base_name: f"{info.size} {info.mtime_ns}" for info in self._listing(recursive=False)}

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Return the result of `function`, which reads or writes here, for each item. Requests go side by side."""
        if self.is_local:
            return [function(item) for item in items]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return list(threads.map(function, items))

    def files_below(self) -> list[Entry]:
        """List the files at any depth, or else the file itself."""
        infos = [self.filesystem.get_file_info(self.path)]
        if infos[0].type == fs.FileType.Directory:
            infos = self._listing(recursive=True)
        scheme = "" if self.is_local else _S3
        return [Entry(Location(scheme + info.path), False, info.size, info.mtime) for info in infos if info.is_file]

    def fingerprint(self) -> str:
        """Return a value that changes whenever the file's content does, without reading it."""
        if self.is_local:
            status = Path(self.path).stat()
            return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        with self.open() as file:
            return f"{file.size()}:{file.metadata()['ETag'].decode()}"

    def open(self) -> pa.NativeFile:
        """Open the file for random access."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        """Return the file's content."""
        with self.open() as file:
            return bytes(file.read())

    def read_json(self) -> Any:
        """Return the value that the file holds as JSON."""
        return json.loads(self.read_bytes())

    def blocks(self) -> Iterator[bytes]:
        """Yield the file's content, a few megabytes at a time."""
        with self.open() as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    def checksum(self) -> str:
        """Return the SHA-256 of the file's content."""
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        """Write a file that readers see whole or not at all."""
        if not self.is_local:
            # pyarrow completes an upload even when it is abandoned, so it starts only once the content is whole.
            with tempfile.NamedTemporaryFile() as spool:
                with pa.OSFile(spool.name, "wb") as file:
                    yield file
                with pa.memory_map(spool.name) as content:
                    whole = content.read_buffer()
                    with self.filesystem.open_output_stream(self.path, compression=None) as upload:
                        upload.write(whole)
            return
        draft = Path(self.parent.path, f".{secrets.token_hex(8)}.draft")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(str(draft), "wb") as file:
                yield file
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def write_bytes(self, data: bytes) -> None:
        """Replace the file's content, all at once."""
        with self.writer() as file:
            file.write(data)

    def write_json(self, value: object) -> None:
        """Replace the file's content with `value` as JSON."""
        self.write_bytes(json.dumps(value, indent=1).encode() + b"\n")

    def copy_to(self, target: Location) -> None:
        """Copy the file to `target`, where it appears whole or not at all."""
        with self.open() as source, target.writer() as file:
            shutil.copyfileobj(source, file, _BLOCK_BYTES)

    def remove(self) -> None:
        """Delete a file, or a folder with all that it holds. A missing one is no error."""
        with suppress(FileNotFoundError):
            (self.filesystem.delete_dir if self.is_folder() else self.filesystem.delete_file)(self.path)

    def _listing(self, *, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        for _ in range(_LISTING_RETRIES):
            # pyarrow excuses a missing folder only if it is still missing when it looks again, and another job may
            # have made it in between.
            with suppress(FileNotFoundError):
                return list(filter(_is_listed, self.filesystem.get_file_info(selector)))
        return list(filter(_is_listed, self.filesystem.get_file_info(selector)))


def _is_listed(info: fs.FileInfo) -> bool:
    try:
        return not info.path.rpartition("/")[2].startswith(_FINDER_FILES)
    except UnicodeDecodeError:  # pyarrow cannot open such a path.
        return False


@cache
def _s3(endpoint: str | None, region: str | None, keys: tuple[str | None, ...], attempts: int) -> fs.FileSystem:
    # Given outright, the keys go with the filesystem to processes that lack the variables, such as Ray Train's own.
    options: dict[str, Any] = dict(zip(("access_key", "secret_key", "session_token"), keys, strict=True))
    options["retry_strategy"] = fs.AwsStandardS3RetryStrategy(max_attempts=attempts)
    # With the region stated, the client does not ask a cloud's metadata address for one.
    return fs.S3FileSystem(endpoint_override=endpoint, region=region or "us-east-1", **options)
