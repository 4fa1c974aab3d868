"""From records to documents: an id, some text, and the other fields as metadata."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from spanwise.storage.errors import bad_record
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.columns import texts_at, value_at
from spanwise.storage.readers.formats.records import Record

_PLACES = {"parquet": "row", "json": "record"}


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
        for record in piece.records():
            try:
                document = _document(record, piece)
            except ValueError as error:
                if not piece.options.skip_bad_records:
                    place = _PLACES.get(piece.structure.layout, "line")
                    raise bad_record(f"{piece.file.location}, {place} {record.number}", error, f"the {place}") from None
                left_out["bad"] += 1
                continue
            if document is None:
                left_out["empty"] += 1
            else:
                yield document


def _document(record: Record, piece: Piece) -> Document | None:
    if record.problem:
        raise ValueError(record.problem)
    if all(value is None for value in record.fields.values()):
        return None
    structure = piece.structure
    texts = {place: text for column in structure.text_columns for place, text in texts_at(record.fields, column)}
    if not any(texts.values()):
        return None
    source = piece.file.name if structure.layout == "file" else f"{piece.file.name}:{record.number}"
    given = value_at(record.fields, structure.id_column) if structure.id_column else None
    identifier = source if given is None else str(given)
    try:
        for text in (identifier, *texts.values()):
            _ = text.isascii() or text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{error.object[error.start]!r} is half of a surrogate pair, not a character") from None
    used = (structure.id_column, *structure.text_columns)
    others = {name: value for name, value in record.fields.items() if name not in used}
    return Document(identifier, source, texts, json.dumps(others, default=str) if others else None)
