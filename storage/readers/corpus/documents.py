"""From records to documents: an id, some text, and the other fields as metadata."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from spanwise.storage.readers.corpus.pieces import Piece, Structure
from spanwise.storage.readers.formats.columns import texts_at, value_at
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally, convert


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    source: str  # The file's name, and the line or row unless the file is one document.
    fields: dict[str, str]  # Each text by its place in the record.
    metadata: str | None  # The other fields, as JSON.

    @property
    def text(self) -> str:
        """Its texts, a line apart."""
        return "\n".join(self.fields.values())


def read_documents(pieces: Iterable[Piece], left_out: Counter[str]) -> Iterator[Document]:
    """Yield the documents of `pieces`. Records that are left out are counted by reason: `empty` or `bad`."""
    for piece in pieces:
        read = partial(as_document, piece.file, piece.structure)
        tally = Tally(piece.options.skip_bad_records, left_out)
        yield from convert(piece.file, piece.records(), read, tally, among_usable=True)


def as_document(file: InputFile, structure: Structure, record: Record) -> Document:
    """Return a record's document. Raise `LeftOut` if it has no text, and ValueError if it is bad."""
    if record.fields.keys() == {structure.id_column} - {*structure.text_columns}:
        raise LeftOut("empty")
    texts = {place: text for column in structure.text_columns for place, text in texts_at(record.fields, column)}
    if not any(texts.values()):
        raise LeftOut("empty")
    source = file.name if structure.layout == "file" else f"{file.name}:{record.number}"
    given = value_at(record.fields, structure.id_column) if structure.id_column else None
    identifier = source if given in (None, "") else str(given)
    try:
        for text in (identifier, *texts.values()):
            _ = text.isascii() or text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{error.object[error.start]!r} is half of a surrogate pair, not a character") from None
    used = (structure.id_column, *structure.text_columns)
    others = {name: value for name, value in record.fields.items() if name not in used}
    return Document(identifier, source, texts, json.dumps(others, default=str) if others else None)
