"""Telling which of a table's columns hold the text, the spans and the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.storage.readers.concepts.sample import Reading
from spanwise.storage.readers.formats.nested import as_nested
from spanwise.storage.readers.formats.table import ID_NAMES, TEXT_NAMES, Table
from spanwise.storage.readers.formats.values import as_label
from spanwise.storage.readers.labels import minus_one_is_missing

_TEXTS = (*TEXT_NAMES, "sentence", "tweet", "review", "comment", "commenttext", "utterance")
_IMAGES = ("image", "imagepath", "filename", "file", "path")
_SPANS = ("spans", "entities")
_OTHER_SPANS = ("span", "offsets", "toxicspans", "annotations")  # Only in a table that has no other labels.
_LABELS = ("labels", "label", "concepts", "concept", "tags", "classes", "class", "categories", "category", "emotion")
FLAG_VALUES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
UNKNOWN_VALUES = {"na", "n/a", "nan"}
_SEPARATORS = ",;|"


@dataclass(frozen=True)
class SampleColumns:
    content: str
    is_image: bool
    id: str | None
    split: str | None
    spans: str | None
    lists: list[str]  # Each value names the sample's concepts.
    flags: list[str]  # Each column is a concept, and its value says yes or no.
    separators: str = ","  # Between the names in one cell.
    minus_one_missing: bool = False


def find_columns(table: Table, reading: Reading, known: Sequence[str]) -> SampleColumns:
    """Return a table's columns. known: what the labels 0, 1, ... are called, if a file beside this one says so."""
    file = table.file

    def cells(name: str) -> list[str]:
        return [cell for cell in map(plain_cell, table.values(name)) if cell and cell not in UNKNOWN_VALUES]

    def is_flag(name: str) -> bool:
        values = set(cells(name)) - ({"-1"} if minus_one_missing else set())
        return bool(values) and values <= FLAG_VALUES.keys()

    def holds_spans(name: str) -> bool:
        values = map(as_nested, table.values(name))
        return any(isinstance(value, list) and isinstance([*value, ""][0], dict | list) for value in values)

    text = table.find(_TEXTS, reading.text_column)
    identifier = table.find(ID_NAMES, reading.id_column)
    content = text or table.find(_IMAGES)
    if not content:
        raise table.unclear("the text", "Pass --text-column.")
    if not reading.labelled:
        return SampleColumns(content, not text, identifier, None, None, [], [])
    usual = table.find(_LABELS)
    spans = table.find(_SPANS) or (usual if usual and holds_spans(usual) else None)
    chosen = list(map(table.named, reading.label_columns))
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
        others = table.others(content, identifier)
        chosen = list(filter(is_flag, others))
        spans = None if chosen else table.find(_OTHER_SPANS) or next(filter(holds_spans, others), None)
        for name in others:
            odd = [cell for cell in cells(name) if cell not in FLAG_VALUES]
            if name not in chosen and 0 < 2 * len(odd) < len(cells(name)):
                reading.warn(
                    f"{file.location}: the column {name!r} is no concept, as it has {odd[0]!r} beside 0 and 1."
                )
    if not chosen and not spans:
        remedy = "Pass --label-columns, or add `spans`, `labels`, or a column of 0 and 1 for each concept."
        raise table.unclear("the labels", remedy)
    flags = [name for name in chosen if is_flag(name) and not (known and name == usual)]
    reading.named_classes.update(name for name in chosen if name not in flags)
    flags = [name for name in flags if name not in reading.named_classes]
    lists = [name for name in chosen if name not in flags]
    separators = _SEPARATORS if any(_has_several(name, set(cells(name))) for name in lists) else ","
    split = table.find(["split"])
    return SampleColumns(content, not text, identifier, split, spans, lists, flags, separators, minus_one_missing)


def _has_several(column: str, cells: set[str]) -> bool:
    """Return whether `;` and `|` part labels, and are not in them: the column's name is a plural, or a part recurs."""
    parts = {cell: {part.strip() for part in re.split(f"[{_SEPARATORS}]", cell)} for cell in cells}
    uses = Counter(part for of_cell in parts.values() for part in of_cell)
    joined = [cell for cell in cells if ";" in cell or "|" in cell]
    return any(column.endswith("s") or uses[part] > 1 for cell in joined for part in parts[cell])


def plain_cell(value: Any) -> str:
    """Return a cell in lower case, with a whole number in one spelling."""
    return "" if value is None else as_label(str(value).strip().lower())
