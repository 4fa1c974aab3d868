"""Reading prompts: one a line, or one a record."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.finetune.chats import (
    Message,
    columns_of_chats,
    holds_messages,
    read_messages,
    with_context,
)
from spanwise.storage.readers.formats.contents import read_lines, read_table
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES, InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally
from spanwise.storage.readers.formats.table import CHAT_NAMES, ID_NAMES, TEXT_NAMES, Table, is_called
from spanwise.storage.readers.formats.values import checked_text, numbered
from spanwise.storage.readers.summary import InputSummary

_PROMPTS = ("prompt", "messages", "conversation", "instruction", "question", "input", *TEXT_NAMES)
# Columns that are part of the prompt beside these, as in Alpaca and SQuAD.
_WITH = {"instruction": ("instruction", "input", "context"), "question": ("context", "passage", "question")}
_SPEAKER = re.compile(r"""["'](role|from)["']\s*:""", re.IGNORECASE)


@dataclass(frozen=True)
class Prompt:
    dataset: str
    id: str  # The record's own, or else its number in the data set, from 1. One that comes again gets `#2`.
    content: str | list[Message]  # A text, or messages with a role and a content each.
    place: str


def read_prompts(
    files: Sequence[InputFile],
    encoding: str | None,
    column: str | None,
    id_column: str | None,
    tally: Tally,
    report: Callable[[InputSummary], None] = lambda _: None,
    system_column: str | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> list[Prompt]:
    """Return the prompts in `files`, and `report` how each file was read."""
    prompts = []
    seen = defaultdict[str, Counter[str]](Counter)
    numbers = Counter[str]()
    for file in files:
        summary, of_file = _read(file, encoding, column, id_column, system_column, tally, warn)
        report(summary)
        for prompt in of_file:
            numbers[file.dataset] += 1
            prompts.append(replace(prompt, id=numbered(prompt.id or str(numbers[file.dataset]), seen[file.dataset])))
    if not prompts:
        raise InputError(f"there is no prompt in {files[0].location}.\nWrite one a line, or JSON Lines with `prompt`.")
    return prompts


def _read(
    file: InputFile,
    encoding: str | None,
    column: str | None,
    id_column: str | None,
    system: str | None,
    tally: Tally,
    warn: Callable[[str], None],
) -> tuple[InputSummary, list[Prompt]]:
    if file.suffix not in TABLE_SUFFIXES:
        prompts = read_lines(file, encoding, tally).convert(partial(_from_line, file))
        return InputSummary.of([file], "line", len(prompts)), prompts
    table = read_table(file, encoding, tally)
    if not table.records:
        return InputSummary.of([file], table.layout, 0), []
    ids = table.find(("promptid", *ID_NAMES), id_column)
    system = table.find([], system)
    choices = [[table.named(column)]] if column else _guess_columns(table, ids, system)
    if choices[0] == columns_of_chats(table, "prompt"):
        warn(f"each prompt of {file.name} is taken as one text. If they are chats, call the column `messages`.")
    prompts = table.convert(partial(_from_record, file, choices, ids, system))
    return InputSummary.of([file], table.layout, len(prompts), prompt=choices[0], system=system, id=ids), prompts


def _guess_columns(table: Table, ids: str | None, system: str | None) -> list[list[str]]:
    """Return the groups of columns that could each make a prompt, the likeliest first."""

    def present(names: Sequence[str]) -> list[str]:
        return [name for wanted in names if (name := table.find([wanted])) and name != system]

    usual = present(_PROMPTS) or present(CHAT_NAMES)
    others = table.others(ids, system)
    if not usual and len(others) != 1:
        raise table.unclear("the prompt", "Name it with --text-column.")
    return [present(_WITH.get(column.lower(), ())) or [column] for column in usual or others]


def _from_line(file: InputFile, record: Record) -> Prompt:
    if not (text := record.text("text").strip()):
        raise LeftOut("empty")
    return Prompt(file.dataset, "", text, record.place(file))


def _from_record(
    file: InputFile, choices: Sequence[Sequence[str]], ids: str | None, system: str | None, record: Record
) -> Prompt:
    content = _content(record, choices)
    if system and record.value(system) and (text := record.text(system).strip()):
        messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
        content = with_context([{"role": "system", "content": text}], messages)
    return Prompt(file.dataset, record.cell(ids), content, record.place(file))


def _content(record: Record, choices: Sequence[Sequence[str]]) -> str | list[Message]:
    """choices: each is columns that make a prompt together. The first with any content counts."""
    columns = next((each for each in choices if any(map(record.value, each))), choices[0])
    parts: list[Any] = [value for column in columns if (value := record.value(column))] or [None]
    if parts == [None] and any(record.fields.get(each[0], 0) in (None, "") for each in choices):
        raise LeftOut("empty")
    is_spelled_out = is_called(columns[0], CHAT_NAMES) and holds_messages(parts[0]) and _SPEAKER.search(str(parts[0]))
    if all(isinstance(part, str) for part in parts) and not is_spelled_out:
        return checked_text("\n\n".join(parts))
    given = parts if parts[1:] else parts[0]
    if isinstance(given, list) and all(map(_is_message, given)):  # Their roles stay, since a template may have its own.
        messages = [{"role": message["role"], "content": checked_text(message["content"])} for message in given]
    elif not (holds_messages(given) and (messages := read_messages(given, columns[0]))):
        raise ValueError(f"its {columns[0]} is neither a text nor a list of messages with a role and a content")
    if len(messages) > 1 and messages[-1]["role"] == "assistant":  # A reference answer, which a draft would copy.
        messages.pop()
    return messages


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
