"""Telling from its columns what kind of task a file holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import keyed
from spanwise.storage.readers.formats.columns import INDEX_NAMES, column_names, first_column, named_column, value_at
from spanwise.storage.readers.formats.options import MinusOne
from spanwise.storage.readers.formats.values import as_number

Kind = Literal["classification", "regression", "choice", "generation", "text"]

_PAIRS = (
    ("sentence1", "sentence2"),
    ("1string", "2string"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("passage", "question"),
    ("context", "question"),
    ("query", "document"),
    ("instruction", "input"),
)
_TEXTS = (
    "text",
    "sentence",
    "content",
    "review",
    "body",
    "document",
    "question",
    "prompt",
    "problem",
    "instruction",
    "input",
)
_LABELS = ("goldlabel", "label", "labels", "isduplicate", "quality", "acceptable", "class", "category", "sentiment")
_SCORES = ("score", "rating", "target")
_ANSWERS = ("answerkey", "answer", "completion", "solution", "response", "output")
_CHOICES = ("choices", "options")
_IDS = ("id", "idx", "index", "uid", *INDEX_NAMES)
_FRACTION = re.compile(r"\s*-?\d+,(0\d+|\d{3,})\s*")

# With more whole numbers than this, a column such as `score` is a scale and not a set of classes.
_MOST_GRADES = 10


@keyed("kind text_columns label_column encoding skip_bad_records", added="minus_one")
@dataclass(frozen=True)
class Stated:
    """What the user has said of the files. The rest is found."""

    kind: Kind | None = None
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None
    encoding: str | None = None
    skip_bad_records: bool = False
    minus_one: MinusOne = "auto"


@keyed("kind texts target choices ignored")
@dataclass(frozen=True)
class Layout:
    kind: Kind
    texts: tuple[str, ...]
    target: str | None = None
    choices: str | None = None
    ignored: tuple[str, ...] = ()  # Other columns with sentences in them, where the text's was a guess.


def recognise(records: Sequence[dict[str, Any]], stated: Stated, file: Location) -> Layout:
    """Return the layout of a file's `records`."""
    names = column_names(records)
    target = first_column((*_LABELS, *_ANSWERS, *_SCORES, "answers"), names)
    target = named_column(stated.label_column, names, file) if stated.label_column else target
    choices = first_column(_CHOICES, names)
    if value_at(records[0], "question.choices"):  # ARC's own files.
        names = ["question.stem"]
        choices = "question.choices"
    others = [name for name in names if name not in (target, choices)]
    texts = tuple(named_column(name, [*names, *records[0]], file) for name in stated.text_columns) or _texts(others)
    listed = ", ".join(names[:20])
    if not texts:
        raise InputError(f"{file}: the text could not be told from the columns {listed}.\nPass --text-columns.")
    only_text = not target and not _unused(others, texts) and (stated.text_columns or first_column(_TEXTS, others))
    if stated.kind == "text" or (only_text and not stated.kind):
        return Layout("text", texts)
    if not target:
        raise InputError(
            f"{file}: the label could not be told from the columns {listed}.\n"
            "Name it with --label-column. To learn the text itself, pass --kind text and a causal --model."
        )
    kind = stated.kind or ("choice" if choices else _kind(target, [value_at(fields, target) for fields in records]))
    if kind == "choice" and not choices:
        raise InputError(f"{file} has no column of choices, only {listed}.\nAdd a list named `choices`.")
    guessed = len(texts) == 1 and not stated.text_columns
    ignored = tuple(name for name in _unused(others, texts) if guessed and _is_prose(name, records))
    return Layout(kind, texts, target, choices if kind == "choice" else None, ignored)


def _texts(names: list[str]) -> tuple[str, ...]:
    for pair in _PAIRS:
        first, second = (first_column([name], names) for name in pair)
        if first and second:
            return first, second
    left = _unused(names, ())
    column = first_column(_TEXTS, names) or (left[0] if len(left) == 1 else None)
    return (column,) if column else ()


def _unused(names: list[str], used: tuple[str, ...]) -> list[str]:
    return [name for name in names if name not in used and first_column(_IDS, [name]) is None]


def _is_prose(name: str, records: Sequence[dict[str, Any]]) -> bool:
    sentences = sum(isinstance(value := fields.get(name), str) and value.count(" ") > 1 for fields in records)
    return 2 * sentences > len(records)


def _kind(target: str, values: list[Any]) -> Kind:
    if first_column((*_ANSWERS[1:], "answers"), [target]):
        return "generation"
    filled = [str(value) for value in values if value not in (None, "")]
    scale = first_column(_SCORES, [target])
    # Elsewhere, 1,2 is more likely two labels than a fraction.
    has_fractions = scale or any(map(_FRACTION.fullmatch, filled))
    numbers = [
        number
        for text in filled
        if (has_fractions or "," not in text) and (number := as_number(text, True)) is not None
    ]
    # A few words among numbers are mistakes, to be reported by line.
    if len(numbers) * 2 < len(filled) or first_column(("class", "category"), [target]):
        return "classification"
    graded = scale and len(set(numbers)) > _MOST_GRADES
    return "regression" if graded or any(number % 1 for number in numbers) else "classification"
