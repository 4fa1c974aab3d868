"""Telling from its columns what kind of task a file holds."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from spanwise.storage.errors import InputError
from spanwise.storage.keys import keyed
from spanwise.storage.readers.finetune.chats import holds_messages
from spanwise.storage.readers.formats.nested import as_nested
from spanwise.storage.readers.formats.options import MinusOne
from spanwise.storage.readers.formats.table import Table, is_called
from spanwise.storage.readers.formats.values import as_number

Kind = Literal["classification", "regression", "choice", "generation", "text", "chat"]
HEAD_KINDS = ("classification", "regression")  # A new head predicts these, and not the model's own output layer.
QUESTION_KINDS = ("choice", "generation")  # An answer follows a question.
PERPLEXITY_KINDS = ("text", "chat")  # They are scored by their loss alone.
# How a prompt and its answer are put: as a `generation` task, as a chat, or as a chat with no template.
Prompts = Literal["question", "chat", "plain"]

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
_CHATS = ("messages", "conversations", "conversation", "chat", "dialogue", "dialog")
_CONTEXT = ("system", "systemprompt", "history", "tools")
_IDS = ("id", "idx", "index", "uid")
_FRACTION = re.compile(r"\s*-?\d+,(0\d+|\d{3,})\s*")

# With more whole numbers than this, a column such as `score` is a scale and not a set of classes.
_MOST_GRADES = 10


@keyed("kind text_columns label_column encoding skip_bad_records", added="minus_one prompts")
@dataclass(frozen=True)
class Stated:
    """What the user has said of the files. The rest is found."""

    kind: Kind | None = None
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None
    encoding: str | None = None
    skip_bad_records: bool = False
    minus_one: MinusOne = "auto"
    prompts: Prompts = "question"


@keyed("kind texts target choices ignored", added="context", ignored="unused_chats looks_listed")
@dataclass(frozen=True)
class Layout:
    kind: Kind
    texts: tuple[str, ...]
    target: str | None = None
    choices: str | None = None
    ignored: tuple[str, ...] = ()  # Other columns with sentences in them, where the text's was a guess.
    context: tuple[str, ...] = ()  # A chat's columns such as `system`.
    unused_chats: str | None = None  # A column of messages in a task of another kind.
    looks_listed: bool = False  # Whether each answer, which is read as one text, could be a list of answers.


def recognise(table: Table, stated: Stated) -> Layout:
    """Return the layout of a file's records.

    A column of messages makes it a chat, unless its other columns make a task of their own.
    """
    if stated.kind not in (None, "chat"):
        return _layout(table, stated)
    chats = _chats(table, stated)
    task = None if stated.kind else _task_of_texts(table, stated)
    if task and (task.kind != "generation" or stated.prompts == "question"):
        return replace(task, unused_chats=chats if chats not in task.texts else None)
    if chats:
        return _as_chat(table, Layout("chat", (chats,), table.find((), stated.label_column)))
    layout = _layout(table, stated)
    has_messages = any(isinstance(each, list) and holds_messages(each) for each in table.values(layout.texts[0]))
    is_chat = task or stated.kind or has_messages
    return _as_chat(table, layout) if is_chat else layout


def _chats(table: Table, stated: Stated) -> str | None:
    """Return the column whose values are whole chats, if there is one."""
    named = [table.named(name) for name in stated.text_columns if not is_called(name, _TEXTS)]
    usual = [name for each in _CHATS if (name := table.find([each]))]
    candidates = named if stated.text_columns else usual
    return next((name for name in candidates if any(map(holds_messages, table.values(name)))), None)


def _task_of_texts(table: Table, stated: Stated) -> Layout | None:
    """Return the layout in which plain texts have a target, if there is one."""
    try:
        layout = _layout(table, stated)
    except InputError:
        return None
    firsts = (next(filter(None, table.values(column)), None) for column in layout.texts)
    has_lists = any(isinstance(first, list | dict) for first in firsts)
    return layout if layout.target and not has_lists else None


def _as_chat(table: Table, layout: Layout) -> Layout:
    context = tuple(name for usual in _CONTEXT if (name := table.find([usual])) and name not in layout.texts)
    ignored = tuple(name for name in layout.ignored if name not in context)
    return replace(layout, kind="chat", context=context, ignored=ignored)


def _layout(table: Table, stated: Stated) -> Layout:
    answers_first = _ANSWERS if stated.kind == "chat" else ()
    target = table.find((*answers_first, *_LABELS, *_ANSWERS, *_SCORES, "answers"), stated.label_column)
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
    is_one_answer = kind in ("generation", "chat") and table.layout == "csv" and is_called(target, ["answer"])
    looks_listed = is_one_answer and all(isinstance(as_nested(each), list) for each in table.values(target) if each)
    return Layout(kind, texts, target, choices if kind == "choice" else None, ignored, looks_listed=looks_listed)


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
