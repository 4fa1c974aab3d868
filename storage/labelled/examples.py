"""A task's examples, whatever the files that they came from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.corpus.columns import value_at
from spanwise.storage.corpus.files import InputFile
from spanwise.storage.corpus.records import Record
from spanwise.storage.corpus.tables import TABLE_SUFFIXES, convert, place, read_records, read_text
from spanwise.storage.errors import InputError
from spanwise.storage.labelled.layouts import Layout, Stated, as_number, recognise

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
    examples, layout = list[Example](), None
    for file in files:
        layout, found = _read(file, replace(stated, kind=layout.kind) if layout else stated, left_out)
        for example in found:
            reason = "empty" if not any(example.texts) else "unlabelled" if example.target == _NO_LABEL else None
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
    if file.suffix not in TABLE_SUFFIXES and stated.kind in (None, "text") and not stated.text_columns:
        text = read_text(file, stated.encoding).replace("\r\n", "\n").strip()
        return Layout("text", ("text",)), [Example((text,), id=file.name, place=str(file.location))]
    counter = left_out if stated.skip_bad_records else None
    records = read_records(file, stated.encoding, counter)
    if not records:
        raise InputError(f"{file.location} holds no examples.\nCheck that it is the right file.")
    layout = recognise([record.fields for record in records], stated, file.location)
    return layout, list(convert(file, records, partial(_example, file, layout), counter))


def _example(file: InputFile, layout: Layout, record: Record) -> Example:
    example = read_inputs(record.fields, layout)
    example = replace(example, id=f"{file.name}:{record.number}", place=place(file, record.number))
    if not layout.target or not any(example.texts):
        return example
    target = _text(record.fields, layout.target)
    if not target:
        raise ValueError(f"the field {layout.target!r} is empty")
    if layout.choices:
        choices = _choices(record.fields, layout.choices)
        letters = dict(zip("ABCDEFGHIJ", example.choices, strict=False))
        right = choices.get(target) or (target if target in example.choices else letters.get(target))
        if not right:
            raise ValueError(f"the answer {target!r} is not one of the choices, {', '.join(choices)}")
        target = right
    elif layout.kind == "regression":
        if (number := as_number(target)) is None:
            raise ValueError(f"the field {layout.target!r} is {target[:40]!r}, not a number")
        target = repr(number)
    elif layout.kind == "classification":  # So that 1, 1.0 and "1" are one class, and so are true and True.
        number = as_number(target)
        whole = number is not None and number.is_integer() and "." in target
        target = target.partition(".")[0] if whole else target.lower() if target in ("True", "False") else target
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
