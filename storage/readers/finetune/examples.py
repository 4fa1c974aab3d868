"""A task's examples, whatever the files that they came from."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.finetune.layouts import Layout, Stated, recognise
from spanwise.storage.readers.formats.columns import as_number, first_column, value_at
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.tables import TABLE_SUFFIXES, convert, place, read_records, read_text

# How MNLI marks a pair on which its annotators did not agree.
_NO_LABEL = "-"


@dataclass(frozen=True, slots=True)
class Example:
    """`target` is a label, a number, an answer, or the right one of `choices`."""

    texts: tuple[str, ...]
    target: str = ""
    choices: tuple[str, ...] = ()
    id: str = ""  # The file's name and the line.
    place: str = ""  # The same, for an error message.


def read_examples(files: Sequence[InputFile], stated: Stated, left_out: Counter[str]) -> tuple[Layout, list[Example]]:
    """Return the files' layout and examples. Records that are left out are counted by reason."""
    examples: list[Example] = []
    layout = None
    for file in files:
        earlier = layout
        layout, of_file = _read(file, replace(stated, kind=earlier.kind) if earlier else stated, left_out)
        if earlier and (earlier.texts, earlier.target) != (layout.texts, layout.target):
            raise InputError(f"{file.location} has other columns than {files[0].location}.\nGive each task a folder.")
        for example in of_file:
            unlabelled = example.target == _NO_LABEL and first_column(["goldlabel"], [layout.target or ""])
            reason = "empty" if not any(example.texts) else "unlabelled" if unlabelled else None
            if reason:
                left_out[reason] += 1
            else:
                examples.append(example)
    if not examples or not layout:
        raise InputError(f"{files[0].location} holds no examples.\nCheck that it is the right file.")
    return layout, examples


def read_inputs(fields: dict[str, Any], layout: Layout) -> Example:
    """Read all of a record but its target."""
    texts = tuple(_text(fields, column) for column in layout.texts)
    return Example(texts, choices=tuple(_choices(fields, layout.choices).values()) if layout.choices else ())


def _read(file: InputFile, stated: Stated, left_out: Counter[str]) -> tuple[Layout, list[Example]]:
    has_columns = file.suffix in TABLE_SUFFIXES or stated.text_columns or stated.label_column
    if not has_columns and stated.kind in (None, "text"):
        text = read_text(file, stated.encoding).replace("\r\n", "\n").strip()
        return Layout("text", ("text",)), [Example((text,), id=file.name, place=str(file.location))]
    counter = left_out if stated.skip_bad_records else None
    records = read_records(file, stated.encoding, counter)
    if not records:
        raise InputError(f"{file.location} holds no examples.\nCheck that it is the right file.")
    layout = recognise([record.fields for record in records], stated, file.location)
    spelled = _spells_out_choices(records, layout)
    return layout, list(convert(file, records, partial(_example, file, layout, spelled), counter))


def _spells_out_choices(records: Sequence[Record], layout: Layout) -> bool:
    """Whether answers are the right choice's text, and not its key. Among numbers, only the whole file tells."""
    spelled_out = []
    for record in records if layout.choices and layout.target else ():
        with suppress(ValueError):
            spelled_out.append(_text(record.fields, str(layout.target)) in read_inputs(record.fields, layout).choices)
    return sum(spelled_out) > 0.9 * len(spelled_out)


def _example(file: InputFile, layout: Layout, spelled: bool, record: Record) -> Example:
    example = read_inputs(record.fields, layout)
    example = replace(example, id=f"{file.name}:{record.number}", place=place(file, record.number))
    if not layout.target or not any(example.texts):
        return example
    target = _text(record.fields, layout.target)
    if not target:
        raise ValueError(f"the field {layout.target!r} is empty")
    if layout.choices:
        choices = {text: text for text in example.choices} if spelled else _choices(record.fields, layout.choices)
        right = (dict(zip("ABCDEFGHIJ", example.choices, strict=False)) | choices).get(target)
        if not right:
            raise ValueError(f"the answer {target!r} is not one of the choices, {', '.join(choices)}")
        target = right
    elif layout.kind == "regression":
        if (number := as_number(target)) is None:
            raise ValueError(f"the field {layout.target!r} is {target[:40]!r}, not a number")
        target = repr(number)
    elif layout.kind == "classification":  # So that 1, 1.0 and "1" are one class, and so are true and True.
        if "." in target and (number := as_number(target)) is not None and number.is_integer():
            target = str(int(number))
        target = target.lower() if target in ("True", "False", "TRUE", "FALSE") else target
    return replace(example, target=target)


def _text(fields: dict[str, Any], column: str) -> str:
    value = value_at(fields, column)
    if value is None or isinstance(value, list | dict) or (isinstance(value, float) and math.isnan(value)):
        raise ValueError(f"the field {column!r} is {'missing' if value is None else str(value)[:40]}, not text")
    text = value.decode() if isinstance(value, bytes) else str(value)
    if not text.isascii():
        text.encode()  # Half of a surrogate pair is not a character.
    return text.replace("\r\n", "\n").strip()


def _choices(fields: dict[str, Any], column: str) -> dict[str, str]:
    """Return the choices by their keys, from ARC's list of objects, the hub's object of lists, or a list of texts."""
    value = value_at(fields, column)
    if isinstance(value, dict) and isinstance(value.get("text"), list) and isinstance(value.get("label"), list):
        value = [{"label": key, "text": text} for key, text in zip(value["label"], value["text"], strict=True)]
    if not isinstance(value, list) or len(value) < 2:
        raise ValueError(f"the field {column!r} is not a list of two or more choices")
    listed = [{"label": n} | (each if isinstance(each, dict) else {"text": each}) for n, each in enumerate(value)]
    choices = {_text(each, "label"): _text(each, "text") for each in listed}
    if len(choices) < len(value) or not all(choices.values()):
        raise ValueError("a choice is empty, or two have the same label")
    return choices
