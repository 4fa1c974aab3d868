"""Telling from its columns what kind of task a file holds."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from spanwise.storage.keys import keyed
from spanwise.storage.readers.formats.options import MinusOne
from spanwise.storage.readers.formats.table import Table, is_called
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
_IDS = ("id", "idx", "index", "uid")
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


def recognise(table: Table, stated: Stated) -> Layout:
    """Return the layout of a file's records."""
    target = table.find((*_LABELS, *_ANSWERS, *_SCORES, "answers"), stated.label_column)
    is_arc = table.records[0].value("question.choices")  # ARC's own files.
    choices = "question.choices" if is_arc else table.find(_CHOICES)
    others = ["question.stem"] if is_arc else [n for n in table.others(target, choices) if not is_called(n, _IDS)]
    texts = tuple(map(table.named, stated.text_columns)) or _texts(table, others)
    if not texts:
        raise table.unclear("the text", "Pass --text-columns.")
    unused = [name for name in others if name not in texts]
    only_text = not target and not unused and (stated.text_columns or table.first(_TEXTS, others))
    if stated.kind == "text" or (only_text and not stated.kind):
        return Layout("text", texts)
    if not target:
        remedy = "Name it with --label-column. To learn the text itself, pass --kind text and a causal --model."
        raise table.unclear("the label", remedy)
    kind = stated.kind or ("choice" if choices else _kind(target, table.values(target)))
    if kind == "choice" and not choices:
        raise table.unclear("the choices", "Add a list named `choices`.")
    guessed = len(texts) == 1 and not stated.text_columns
    ignored = tuple(name for name in unused if guessed and _is_prose(table.values(name)))
    return Layout(kind, texts, target, choices if kind == "choice" else None, ignored)


def _texts(table: Table, names: list[str]) -> tuple[str, ...]:
    for pair in _PAIRS:
        first, second = (table.first([name], names) for name in pair)
        if first and second:
            return first, second
    column = table.first(_TEXTS, names) or (names[0] if len(names) == 1 else None)
    return (column,) if column else ()


def _is_prose(values: list[Any]) -> bool:
    return 2 * sum(isinstance(value, str) and value.count(" ") > 1 for value in values) > len(values)


def _kind(target: str, values: list[Any]) -> Kind:
    if is_called(target, (*_ANSWERS[1:], "answers")):
        return "generation"
    filled = [str(value) for value in values if value not in (None, "")]
    scale = is_called(target, _SCORES)
    # Elsewhere, 1,2 is more likely two labels than a fraction.
    has_fractions = scale or any(map(_FRACTION.fullmatch, filled))
    numbers = [
        number
        for text in filled
        if (has_fractions or "," not in text) and (number := as_number(text, True)) is not None
    ]
    # A few words among numbers are mistakes, to be reported by line.
    if len(numbers) * 2 < len(filled) or is_called(target, ("class", "category")):
        return "classification"
    graded = scale and len(set(numbers)) > _MOST_GRADES
    return "regression" if graded or any(number % 1 for number in numbers) else "classification"
