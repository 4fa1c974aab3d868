"""Writing a file as another was written: in its encoding, and in the compression that the new name says."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import encoding_of, open_plain

_CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2"}


def write_like(original: InputFile, encoding: str | None, target: Location, parts: Iterable[bytes]) -> None:
    """Write `parts`, which are UTF-8 and hold whole characters, with the encoding and the mark of `original`."""
    with open_plain(original.location) as stream:
        encoding = encoding_of(stream, encoding)
        mark = codecs.BOM_UTF8 * stream.peek().startswith(codecs.BOM_UTF8)
    recoded = codecs.iterencode((part.decode() for part in parts), encoding)
    with open_compressed(target) as file:
        file.writelines(chain([mark], parts) if encoding == "utf-8" else recoded)


@contextmanager
def open_compressed(target: Location) -> Iterator[pa.NativeFile]:
    """Write a file in the compression that its name says. It appears whole or not at all."""
    codec = codec_of(target)
    with target.writer() as raw, pa.CompressedOutputStream(raw, codec) if codec else raw as file:
        yield file


def codec_of(file: Location) -> str | None:
    """Return the compression that a file's name says."""
    return _CODECS.get(file.name.rpartition(".")[2].lower())
