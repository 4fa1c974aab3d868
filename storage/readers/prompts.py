"""Reading prompts: one a line, or one a record."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.formats.contents import read_table, read_text
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES, InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally
from spanwise.storage.readers.formats.table import ID_NAMES, TEXT_NAMES, Table
from spanwise.storage.readers.formats.values import checked_text, numbered
from spanwise.storage.readers.summary import InputSummary

_PROMPTS = ("prompt", "messages", "conversation", "instruction", "question", "input", *TEXT_NAMES)
# Columns that are part of the prompt beside these, as in Alpaca and SQuAD.
_WITH = {"instruction": ("instruction", "input", "context"), "question": ("context", "passage", "question")}
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class Prompt:
    dataset: str
    id: str  # The record's own, or else its number in the data set, from 1. One that comes again gets `#2`.
    content: str | list[dict[str, str]]  # A text, or messages with a role and a content each.
    place: str


def read_prompts(
    files: Sequence[InputFile],
    encoding: str | None,
    column: str | None,
    id_column: str | None,
    tally: Tally,
    report: Callable[[InputSummary], None] = lambda _: None,
) -> list[Prompt]:
    """Return the prompts in `files`, and `report` how each file was read."""
    prompts = []
    seen = defaultdict[str, Counter[str]](Counter)
    numbers = Counter[str]()
    for file in files:
        summary, of_file = _read(file, encoding, column, id_column, tally)
        report(summary)
        for prompt in of_file:
            numbers[file.dataset] += 1
            prompts.append(replace(prompt, id=numbered(prompt.id or str(numbers[file.dataset]), seen[file.dataset])))
    if not prompts:
        raise InputError(f"there is no prompt in {files[0].location}.\nWrite one a line, or JSON Lines with `prompt`.")
    return prompts


def _read(
    file: InputFile, encoding: str | None, column: str | None, id_column: str | None, tally: Tally
) -> tuple[InputSummary, list[Prompt]]:
    if file.suffix not in TABLE_SUFFIXES:
        lines = enumerate(_LINE_END.split(read_text(file, encoding)), 1)
        texts = {number: text for number, line in lines if (text := line.strip())}
        prompts = [Prompt(file.dataset, "", text, f"{file.location}, line {number}") for number, text in texts.items()]
        return InputSummary.of([file], "line", len(prompts)), prompts
    table = read_table(file, encoding, tally)
    ids = table.find(("promptid", *ID_NAMES), id_column)
    choices = [[table.named(column)]] if column else _guess_columns(table, ids)
    prompts = table.convert(partial(_from_record, file, choices, ids))
    return InputSummary.of([file], table.layout, len(prompts), prompt=next(iter(choices), None), id=ids), prompts


def _guess_columns(table: Table, ids: str | None) -> list[list[str]]:
    """Return the groups of columns that could each make a prompt, the likeliest first."""
    usual = [name for wanted in _PROMPTS if (name := table.find([wanted]))]
    others = table.others(ids)
    if table.records and not usual and len(others) != 1:
        raise table.unclear("the prompt", "Name it with --text-column.")
    return [
        [name for part in _WITH.get(column.lower(), ()) if (name := table.find([part]))] or [column]
        for column in usual or others
    ]


def _from_record(file: InputFile, choices: Sequence[Sequence[str]], ids: str | None, record: Record) -> Prompt:
    """choices: each is columns that make a prompt together. The first with any content counts."""
    filled = ([value for column in columns if (value := record.value(column))] for columns in choices)
    parts: list[Any] = next(filter(None, filled), [None])
    if parts == [None] and any(record.fields.get(columns[0], 0) in (None, "") for columns in choices):
        raise LeftOut("empty")
    if all(isinstance(part, str) for part in parts):
        return Prompt(file.dataset, record.cell(ids), checked_text("\n\n".join(parts)), record.place(file))
    messages = parts if parts[1:] else parts[0]
    if not isinstance(messages, list) or not all(map(_is_message, messages)):
        raise ValueError(f"its {choices[0][0]} is neither a text nor a list of messages with a role and a content")
    content = [{"role": message["role"], "content": checked_text(message["content"])} for message in messages]
    if len(content) > 1 and content[-1]["role"] == "assistant":  # A reference answer, which a draft would copy.
        content.pop()
    return Prompt(file.dataset, record.cell(ids), content, record.place(file))


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
