"""From records to documents: an id, some text, and the other fields as metadata."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.storage.readers.corpus.pieces import Piece, Structure
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally, convert
from spanwise.storage.readers.formats.values import checked_text

_METADATA = json.JSONEncoder(default=str)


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
    texts = {at: checked_text(text) for name in structure.text_columns for at, text in texts_at(record.fields, name)}
    if not any(texts.values()):
        raise LeftOut("empty")
    source = file.name if structure.layout == "file" else f"{file.name}:{record.number}"
    identifier = checked_text(record.cell(structure.id_column) or source)
    used = (structure.id_column, *structure.text_columns)
    others = {name: value for name, value in record.fields.items() if name not in used}
    return Document(identifier, source, texts, _METADATA.encode(others) if others else None)


def texts_at(value: Any, path: str, at: str = "") -> Iterator[tuple[str, str]]:
    """Yield (place, text) for each string at a dotted `path`. A list stands for each of its items.

    A number is its digits, and null is no text.
    """
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts_at(item, path, f"{at}[{index}]")
    elif value is None or (isinstance(value, float) and math.isnan(value)):
        return
    elif path:
        name, _, rest = (path, "", "") if isinstance(value, dict) and path in value else path.partition(".")
        place = f"{at}.{name}" if at else name
        if not isinstance(value, dict) or name not in value:
            raise ValueError(f"it has no field {place!r}")
        yield from texts_at(value[name], rest, place)
    elif isinstance(value, (str, bytes)):
        yield at, value if isinstance(value, str) else value.decode()
    elif isinstance(value, (int, float)):
        yield at, json.dumps(value)
    else:
        raise ValueError(f"the field {at!r} is {str(value)[:40]}, not text")
