"""Pieces: runs of whole records that a worker can read without reading the rest of their file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.contents import parse
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import Layout, ReadOptions
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.streams import open_plain, open_utf8


@dataclass(frozen=True)
class Cut:
    """Where a piece lies: in bytes of the file's UTF-8, or in rows of Parquet."""

    start: int
    stop: int
    first_line: int
    digest: str
    tokens: int  # An estimate, from a sample of the file.


@dataclass(frozen=True)
class Structure:
    """What a file turned out to be."""

    layout: Layout
    text_columns: Sequence[str]
    id_column: str | None
    seekable: bool
    columns: Sequence[str] = ()  # The first of all that it has.


@dataclass(frozen=True)
class Piece:
    """A run of records in one input file."""

    file: InputFile
    structure: Structure
    cut: Cut
    options: ReadOptions
    staged: Location | None = None

    @property
    def key(self) -> str:
        """Identifies the documents that the piece yields, wherever its file is and however it is compressed."""
        how = self.structure.layout, self.structure.text_columns, self.structure.id_column
        return content_key(self.file.name, self.cut.first_line, self.cut.digest, how, self.options.skip_bad_records)

    @property
    def needs_staging(self) -> bool:
        """Whether reaching the piece would mean decoding all of the file before it."""
        return self.cut.start > 0 and not self.structure.seekable

    def records(self) -> Iterator[Record]:
        """Yield the piece's records, bad ones too."""
        if self.structure.layout == "parquet":
            for first_row, batch in parquet.batches(self.file.location, self.cut.start, self.cut.stop):
                yield from parquet.records(first_row, batch)
            self.file.require_unchanged()
        else:
            yield from parse(self._read(), self.structure.layout, self.cut.first_line)

    def _read(self) -> bytes:
        if self.staged:
            with open_plain(self.staged) as stream:
                return stream.read()
        with open_utf8(self.file.location, self.options.encoding) as stream:
            if self.cut.start:
                stream.seek(self.cut.start, os.SEEK_CUR)
            data = stream.read(self.cut.stop - self.cut.start)
        self.file.require_unchanged()
        return data


def stage(pieces: Sequence[Piece]) -> None:
    """Decode one file once, and write each of its `pieces` to the place that the piece names as `staged`."""
    file = pieces[0].file
    position = 0
    with open_utf8(file.location, pieces[0].options.encoding) as stream:
        for piece in sorted(pieces, key=lambda piece: piece.cut.start):
            while position < piece.cut.start and (passed := stream.read(min(1 << 22, piece.cut.start - position))):
                position += len(passed)
            data = stream.read(piece.cut.stop - piece.cut.start)
            position = piece.cut.stop
            assert piece.staged
            piece.staged.write_bytes(pa.compress(data, "zstd", asbytes=True))
    file.require_unchanged()
