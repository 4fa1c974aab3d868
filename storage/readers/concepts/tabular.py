"""Tables with a text or an image in each record: with spans (our own JSON Lines), or with labels for the sample."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.label_studio import flat_record, is_label_studio
from spanwise.storage.readers.concepts.offsets import GivenSpan, require_code_points
from spanwise.storage.readers.concepts.sample import Reading, Sample, count_concepts, split_named
from spanwise.storage.readers.formats.columns import (
    ID_NAMES,
    INDEX_NAMES,
    TEXT_NAMES,
    column_names,
    first_column,
    named_column,
    value_at,
)
from spanwise.storage.readers.formats.contents import Contents, read_head, read_table
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, convert
from spanwise.storage.readers.formats.values import as_label
from spanwise.storage.readers.labels import minus_one_is_missing
from spanwise.storage.readers.summary import InputSummary

_TEXTS = (*TEXT_NAMES, "sentence", "tweet", "review", "comment", "commenttext", "utterance")
_IMAGES = ("image", "imagepath", "filename", "file", "path")
_SPANS = ("spans", "entities")
_LABELS = ("labels", "label", "concepts", "concept", "tags", "classes", "class", "categories", "category", "emotion")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_UNKNOWN = {"na", "n/a", "nan"}
_SEPARATORS = ",;|"
# GoEmotions has no header: a text, the numbers of its labels, and an id.
_HEADERLESS = re.compile(r'\s*[^\t\r\n]+\t"?\d+(,\d+)*"?(\t(?=\w*[a-z])"?\w+"?)?[\t ]*(?![^\r\n])')


@dataclass(frozen=True)
class _Columns:
    content: str
    is_image: bool
    id: str | None
    split: str | None
    spans: str | None
    lists: list[str]  # Each value names the sample's concepts.
    flags: list[str]  # Each column is a concept, and its value says yes or no.
    separators: str = ","  # Between the names in one cell.
    minus_one_missing: bool = False


def read_sample_table(file: InputFile, reading: Reading) -> Contents:
    """Return a table's records. One without a header is read as GoEmotions."""
    headerless = _HEADERLESS.match(read_head(file, reading.encoding))
    header = ("text", "labels", "id")[: 2 + bool(headerless[2])] if headerless else None
    table = read_table(file, reading.encoding, reading.tally, header=header)
    if not is_label_studio(table.records):
        return table
    return replace(
        table, records=convert(file, table.records, partial(flat_record, labelled=reading.labelled), reading.tally)
    )


def table_samples(
    file: InputFile, table: Contents, reading: Reading, names: Sequence[str], images: ImageFinder
) -> list[Sample]:
    """Return a sample for each record.

    names: what the labels 0, 1, ... are called, if a file beside this one says so.
    """
    columns = _recognise(file, [record.fields for record in table.records], reading, names)
    if columns.spans and not reading.offset_unit:
        require_code_points(file, _readable_spans(table.records, columns))
    samples = convert(file, table.records, partial(_sample, file, columns, reading, names, images), reading.tally)
    found = {"image" if columns.is_image else "text": columns.content, "spans": columns.spans, "id": columns.id}
    labels = [*columns.lists, *columns.flags]
    reading.report(InputSummary.of([file], table.layout, len(samples), count_concepts(samples), labels=labels, **found))
    return samples


def _sample(
    file: InputFile, columns: _Columns, reading: Reading, names: Sequence[str], images: ImageFinder, record: Record
) -> Sample:
    fields = record.fields
    content = value_at(fields, columns.content)
    if (content is None and columns.content in fields) or not str(content).strip():
        raise LeftOut("empty")
    if not isinstance(content, str):
        raise ValueError(f"the field {columns.content!r} is {'missing' if content is None else 'not text'}")
    content.encode()  # Half of a surrogate pair is not a character.
    cells = {column: _cell(value_at(fields, column)) for column in (*columns.lists, *columns.flags)}
    missing = {column for column, cell in cells.items() if cell == "-1" and columns.minus_one_missing}
    if missing and missing == cells.keys() and not columns.spans:
        raise LeftOut("unlabelled")
    listed = (value_at(fields, column) for column in columns.lists if column not in missing)
    labels = {name for value in listed for name in _names(value, names, columns.separators)}
    labels |= {column for column in columns.flags if _FLAGS.get(cells[column])}
    judged = frozenset(column for column in columns.flags if cells[column] not in _UNKNOWN and column not in missing)
    given = value_at(fields, columns.id) if columns.id else None
    unnamed = content if columns.is_image else f"{file.name}:{record.number}"
    spans = _spans(fields.get(columns.spans), content, names) if columns.spans else ()
    return Sample(
        unnamed if given in (None, "") else str(given),
        # Without spans no offset counts the line ends, and a table may have been saved with either kind.
        "" if columns.is_image else content if columns.spans or not reading.labelled else _tidy(content),
        images.find(content, file) if columns.is_image else None,
        frozenset(labels),
        tuple(span.checked(reading.offset_unit) for span in spans),
        split=split_named(fields[columns.split]) if columns.split in fields and columns.split else None,
        judged=judged if columns.flags and not columns.lists and not columns.spans else None,
    )


def _recognise(file: InputFile, rows: Sequence[dict[str, Any]], reading: Reading, known: Sequence[str]) -> _Columns:
    names = column_names(rows)

    def column(stated: str | None, usual: Sequence[str]) -> str | None:
        return named_column(stated, names, file.location) if stated else first_column(usual, names)

    def cells(name: str) -> list[str]:
        return [cell for row in rows if (cell := _cell(value_at(row, name))) and cell not in _UNKNOWN]

    def distinct(name: str) -> set[str]:
        return set(cells(name)) - ({"-1"} if minus_one_missing else set())

    def is_flag(name: str) -> bool:
        return bool(values := distinct(name)) and values <= _FLAGS.keys()

    def holds_spans(name: str) -> bool:
        values = (_from_json(row.get(name)) for row in rows)
        return any(isinstance(value, list) and isinstance([*value, ""][0], dict | list) for value in values)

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
    # -1 cannot be a label in columns that are found by their 0 and 1, nor where a list names the labels from 0.
    minus_one_missing = reading.minus_one != "label"
    if chosen and not known:
        labels = {cell for name in chosen for cell in cells(name)}
        minus_one_missing = minus_one_is_missing(
            labels, reading.minus_one, lambda text: reading.warn(f"in {file.name}, {text}")
        )
    elif not chosen and not spans:
        others = [
            name for name in names if name not in (content, identifier) and first_column(INDEX_NAMES, [name]) is None
        ]
        chosen = list(filter(is_flag, others))
        for name in others:
            if (
                0
                < 2 * len(odd := [cell for cell in cells(name) if cell not in _FLAGS and name not in chosen])
                < len(cells(name))
            ):
                reading.warn(
                    f"{file.location}: the column {name!r} is no concept, as it has {odd[0]!r} beside 0 and 1."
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
    separators = _SEPARATORS if any(_has_several(name, set(cells(name))) for name in lists) else ","
    split = first_column(["split"], names)
    return _Columns(content, not text, identifier, split, spans, lists, flags, separators, minus_one_missing)


def _has_several(column: str, cells: set[str]) -> bool:
    """Return whether `;` and `|` part labels, and are not in them: the column's name is a plural, or a part recurs."""
    parts = {cell: {part.strip() for part in re.split(f"[{_SEPARATORS}]", cell)} for cell in cells}
    uses = Counter(part for of_cell in parts.values() for part in of_cell)
    joined = [cell for cell in cells if ";" in cell or "|" in cell]
    return any(column.endswith("s") or uses[part] > 1 for cell in joined for part in parts[cell])


def _tidy(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _cell(value: Any) -> str:
    return "" if value is None else as_label(str(value).strip().lower())


def _from_json(value: Any) -> Any:
    """Return the list of spans that a cell of a CSV file holds as JSON, or else the value itself."""
    with suppress(ValueError, RecursionError):
        return json.loads(value or "[]") if isinstance(value, str) else value
    return value


def _names(value: Any, known: Sequence[str], separators: str = ",") -> list[str]:
    """Read a list of labels, or a text with `separators` between them."""
    text = "" if value is None else str(value).strip("[] ")
    items = value if isinstance(value, list) else re.split(f"[{separators}]", text)
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError(f"the labels {str(value)[:60]} are not all names or numbers")
    labels = [label for item in items if (label := as_label(str(item).strip(" '\"")))]
    if known and (beyond := [label for label in labels if label.isdecimal() and int(label) >= len(known)]):
        raise ValueError(f"the label {beyond[0]} has no name: the list of names has {len(known)} lines, counted from 0")
    return [known[int(label)] if known and label.isdecimal() else label for label in labels]


def _spans(value: Any, text: str, known: Sequence[str]) -> Iterator[GivenSpan]:
    """Read objects with `start`, `end` and `label`, or `[start, end, label]`, as labelling tools write them."""
    value = _from_json(value)
    if value is not None and not isinstance(value, list):
        raise ValueError(f"the spans are {str(value)[:40]!r}, not a list")
    for item in value or ():
        if isinstance(item, list) and len(item) == 3:
            item = dict(zip(("start", "end", "label"), item, strict=True))
        if not isinstance(item, dict):
            raise ValueError(f'the span {str(item)[:40]} is not like {{"start": 0, "end": 5, "label": "city"}}')
        given = {key.lower().removesuffix("_offset"): each for key, each in item.items()}
        labels = next(
            (given[key] for key in ("label", "concept", "type", "labels") if given.get(key) is not None), None
        )
        for label in labels if labels and isinstance(labels, list) else [labels]:
            concept = _names([label], known)[0] if isinstance(label, int) else label
            yield GivenSpan(text, concept, given.get("start"), given.get("end"), given.get("text"))


def _readable_spans(records: Sequence[Record], columns: _Columns) -> Iterator[tuple[Record, GivenSpan]]:
    for record in records:
        if isinstance(text := value_at(record.fields, columns.content), str):
            with suppress(ValueError):
                yield from ((record, span) for span in _spans(record.fields.get(columns.spans or ""), text, ()))
