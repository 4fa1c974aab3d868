"""A user's file as a stream of UTF-8, whatever its compression and encoding."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location

PARQUET_MAGIC = b"PAR1"

_BUFFER_BYTES = 1 << 16
_CODECS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh\d(1AY&SY|\x17rE8P\x90)"),
}
_ARCHIVE = re.compile(rb"PK\x03\x04|\xfd7zXZ\x00|7z\xbc\xaf|\x04\x22\x4d\x18|.{257}ustar(\x00|  )", re.DOTALL)
_ENCODINGS = {
    "utf-32": re.compile(rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff"),
    "utf-16": re.compile(rb"\xff\xfe|\xfe\xff"),
    "utf-16-le": re.compile(rb"([\t-~]\x00){4}"),
    "utf-16-be": re.compile(rb"(\x00[\t-~]){4}"),
}
_CORRUPT = re.compile(r"inflate failed|decompress failed|truncated compressed", re.IGNORECASE)


class UnreadableFileError(InputError):
    """A file is not text or records at all, so `--skip-bad-records` leaves out the whole of it."""


@contextmanager
def open_plain(file: Location) -> Iterator[io.BufferedReader]:
    """Open a file, decompressed if its first bytes say that it is compressed. Only a plain one is seekable."""
    try:
        with file.open() as raw:
            head = raw.read(16)
            raw.seek(0)
            codec = next((name for name, magic in _CODECS.items() if magic.match(head)), None)
            stream = io.BufferedReader(_decompressed(raw, codec), _BUFFER_BYTES)
            if _ARCHIVE.match(stream.peek()):
                raise UnreadableFileError(
                    f"{file} is an archive or a workbook.\n"
                    "Unpack an archive; gzip, zstd and bzip2 are read as they are. Save a workbook as CSV."
                )
            yield stream
    except PermissionError:
        raise InputError(f"{file} may not be read.\nChange its permissions, or leave it out.") from None
    except FileNotFoundError:
        raise InputError(
            f"{file} was not found by a worker.\nKeep inputs where every node has them: a shared folder, or s3://."
        ) from None
    except OSError as error:
        if _CORRUPT.search(str(error)):
            raise InputError(f"{file} is cut short or damaged ({error}).\nCopy or download it again.") from None
        raise


@contextmanager
def open_utf8(file: Location, encoding: str | None) -> Iterator[io.BufferedReader]:
    """Open a file as UTF-8, past any byte-order mark. The mark gives the encoding, unless `encoding` names another."""
    with open_plain(file) as stream:
        encoding = encoding_of(stream, encoding)
        try:
            if encoding != "utf-8":
                recoded = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
                stream = io.BufferedReader(recoded, _BUFFER_BYTES)
            if stream.peek().startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            yield stream
        except UnicodeError as error:
            raise UnreadableFileError(
                f"{file} is not valid {encoding} ({error}).\nPass its real --encoding, or save it as UTF-8."
            ) from None


def encoding_of(stream: io.BufferedReader, stated: str | None) -> str:
    """Return the encoding of an unread stream: the one that its first bytes mark, unless another is `stated`."""
    marked = next((name for name, mark in _ENCODINGS.items() if mark.match(stream.peek())), "utf-8")
    stated = codecs.lookup(stated or marked).name.removesuffix("-sig")
    return marked if marked.startswith(stated) else stated


def _decompressed(raw: pa.NativeFile, codec: str | None) -> Any:
    if codec == "zstd":
        return _Zstd(raw)
    return pa.CompressedInputStream(raw, codec) if codec else raw


class _Zstd(io.RawIOBase):
    """Arrow's own reader refuses the windows of `zstd --long`, and has no setting for them."""

    def __init__(self, raw: pa.NativeFile) -> None:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self._file = zstd.ZstdFile(raw, options={zstd.DecompressionParameter.window_log_max: 31})
        self._errors = zstd.ZstdError, EOFError

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._file.readinto(buffer))
        except self._errors as error:
            raise OSError(f"decompress failed: {error}") from None
