"""Tables with a text or an image in each record: with spans (our own JSON Lines), or with labels for the sample."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.sample import Reading, Sample, Span, checked_span, split_named
from spanwise.storage.readers.formats.columns import (
    ID_NAMES,
    TEXT_NAMES,
    column_names,
    first_column,
    named_column,
    value_at,
)
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.tables import convert, read_head, read_records

_TEXTS = (*TEXT_NAMES, "sentence", "tweet", "review", "comment", "commenttext", "utterance")
_IMAGES = ("image", "imagepath", "filename", "file", "path")
_SPANS = ("spans", "entities")
_LABELS = ("labels", "label", "concepts", "concept", "tags", "classes", "class", "categories", "category", "emotion")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
_WHOLE = re.compile(r"^(\d+)\.0$")
_UNKNOWN = {"na", "n/a", "nan"}
# GoEmotions has no header: a text, the numbers of its labels, and an id.
_HEADERLESS = re.compile(r'\s*[^\t\r\n]+\t"?\d+(,\d+)*"?(\t(?=\w*[a-z])"?\w+"?)?[\t ]*(?![^\r\n])')

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Columns:
    content: str
    is_image: bool
    id: str | None
    split: str | None
    spans: str | None
    lists: list[str]  # Each value names the sample's concepts.
    flags: list[str]  # Each column is a concept, and its value says yes or no.


def read_table(file: InputFile, reading: Reading) -> list[Record]:
    """Return a table's records. One without a header is read as GoEmotions."""
    headerless = _HEADERLESS.match(read_head(file, reading.encoding))
    header = ("text", "labels", "id")[: 2 + bool(headerless[2])] if headerless else None
    return read_records(file, reading.encoding, reading.bad, header=header)


def table_samples(
    file: InputFile, records: Sequence[Record], reading: Reading, names: Sequence[str], images: ImageFinder
) -> list[Sample]:
    """Return a sample for each record.

    names: what the labels 0, 1, ... are called, if a file beside this one says so.
    """
    columns = _recognise(file, [record.fields for record in records], reading, names)
    only_flags = columns.flags and not columns.lists and not columns.spans
    judged = frozenset(columns.flags) if only_flags else None

    def sample(record: Record) -> Sample:
        fields = record.fields
        content = value_at(fields, columns.content)
        if not isinstance(content, str):
            raise ValueError(f"the field {columns.content!r} is {'missing' if content is None else 'not text'}")
        content.encode()  # Half of a surrogate pair is not a character.
        labels = {name for column in columns.lists for name in _names(value_at(fields, column), names)}
        labels |= {column for column in columns.flags if _flag(value_at(fields, column))}
        unknown = {column for column in columns.flags if str(value_at(fields, column)).strip().lower() in _UNKNOWN}
        given = value_at(fields, columns.id) if columns.id else None
        unnamed = content if columns.is_image else f"{file.name}:{record.number}"
        return Sample(
            unnamed if given in (None, "") else str(given),
            # Without spans no offset counts the line ends, and a table may have been saved with either kind.
            "" if columns.is_image else content if columns.spans or not reading.labelled else _tidy(content),
            images.find(content, file) if columns.is_image else None,
            frozenset(labels),
            _spans(fields.get(columns.spans), content, names) if columns.spans else (),
            split=split_named(fields[columns.split]) if columns.split in fields and columns.split else None,
            judged=judged - unknown if judged and unknown else judged,
        )

    return list(convert(file, records, sample, reading.bad))


def _recognise(file: InputFile, rows: Sequence[dict[str, Any]], reading: Reading, known: Sequence[str]) -> _Columns:
    names = column_names(rows)

    def column(stated: str | None, usual: Sequence[str]) -> str | None:
        return named_column(stated, names, file.location) if stated else first_column(usual, names)

    def cells(name: str) -> list[str]:
        texts = (str(value).strip().lower() for row in rows if (value := value_at(row, name)) is not None)
        return [cell for cell in texts if cell and cell not in _UNKNOWN]

    def is_flag(name: str) -> bool:
        return bool(distinct := set(cells(name))) and distinct <= _FLAGS.keys()

    def holds_spans(name: str) -> bool:
        return any(
            isinstance(value := row.get(name), list) and isinstance([*value, ""][0], dict | list) for row in rows
        )

    listed = ", ".join(names[:20])
    text = column(reading.text_column, _TEXTS)
    identifier = column(reading.id_column, ID_NAMES)
    content = text or first_column(_IMAGES, names)
    if not content:
        raise InputError(f"{file.location}: the text could not be told from the columns {listed}.\nPass --text-column.")
    if not reading.labelled:
        return _Columns(content, not text, identifier, None, None, [], [])
    usual = first_column(_LABELS, names)
    spans = first_column(_SPANS, names) or (usual if usual and holds_spans(usual) else None)
    chosen = [named_column(name, names, file.location) for name in reading.label_columns]
    if not chosen and usual and usual != spans:
        chosen = [usual]
    elif not chosen and not spans:
        others = [name for name in names if name not in ("", content, identifier)]
        chosen = list(filter(is_flag, others))
        for name in others:
            if 0 < 2 * len(odd := [cell for cell in cells(name) if cell not in _FLAGS]) < len(cells(name)):
                log.warning(
                    "%s: the column %r is no concept, as it has %r beside 0 and 1.", file.location, name, odd[0]
                )
    if not chosen and not spans:
        raise InputError(
            f"{file.location}: the labels could not be told from the columns {listed}.\n"
            "Pass --label-columns, or add `spans`, `labels`, or a column of 0 and 1 for each concept."
        )
    flags = [name for name in chosen if is_flag(name) and not (known and name == usual)]
    reading.named_classes.update(name for name in chosen if name not in flags)
    flags = [name for name in flags if name not in reading.named_classes]
    lists = [name for name in chosen if name not in flags]
    return _Columns(content, not text, identifier, first_column(["split"], names), spans, lists, flags)


def _tidy(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _flag(value: Any) -> bool:
    return value is not None and _FLAGS.get(str(value).strip().lower(), False)


def _names(value: Any, known: Sequence[str]) -> list[str]:
    """Read a list of labels, or a text with commas between them."""
    items = value if isinstance(value, list) else [] if value is None else str(value).strip("[] ").split(",")
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError(f"the labels {str(value)[:60]} are not all names or numbers")
    labels = [label for item in items if (label := _WHOLE.sub(r"\1", str(item).strip(" '\"")))]
    if known and (beyond := [label for label in labels if label.isdecimal() and int(label) >= len(known)]):
        raise ValueError(f"the label {beyond[0]} has no name: the list of names has {len(known)} lines, counted from 0")
    return [known[int(label)] if known and label.isdecimal() else label for label in labels]


def _spans(value: Any, text: str, known: Sequence[str]) -> tuple[Span, ...]:
    """Read objects with `start`, `end` and `label`, or `[start, end, label]` as spaCy and doccano write them."""
    if value is not None and not isinstance(value, list):
        raise ValueError(f"the spans are {str(value)[:40]!r}, not a list")
    spans = []
    for item in value or ():
        if isinstance(item, list) and len(item) == 3:
            item = dict(zip(("start", "end", "label"), item, strict=True))
        if not isinstance(item, dict):
            raise ValueError(f'the span {str(item)[:40]} is not like {{"start": 0, "end": 5, "label": "city"}}')
        given = {key.lower(): each for key, each in item.items()}
        label = next((given[key] for key in ("label", "concept", "type") if given.get(key) is not None), None)
        label = _names([label], known)[0] if isinstance(label, int) else label
        spans.append(checked_span(label, given.get("start"), given.get("end"), text, given.get("text")))
    return tuple(spans)
