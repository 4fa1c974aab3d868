"""Chats: OpenAI's `messages`, ShareGPT's `conversations`, and a prompt's columns with their answer's."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.contents import read_text
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.readers.formats.nested import as_nested
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.table import Table, is_called
from spanwise.storage.readers.formats.values import as_text, checked_text

Message = dict[str, Any]

_SPEAKERS = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing", "function_call"),
    "tool": ("tool", "function", "observation", "ipython"),
}
_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
# What chat templates read of a message besides its role, its content and its tool calls.
_PASSED_ON = ("name", "tool_call_id", "reasoning_content", "thinking")
_OBJECTS_IN_A_CELL = re.compile(r"""\s*\[\s*\{\s*["']""")


@dataclass(frozen=True, slots=True)
class Chat:
    """Messages and tools as transformers' chat templates take them. A message of `weight` 0 is not trained on."""

    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()

    @property
    def answers(self) -> list[int]:
        """The places of the messages to train on. One that opens the chat has no prompt, and is only context."""
        return [
            place
            for place, message in enumerate(self.messages)
            if place and message["role"] == "assistant" and message.get("weight", 1)
        ]

    def before(self, place: int) -> "Chat":
        """Return the chat up to the message at `place`."""
        return Chat(self.messages[:place], self.tools)

    def __str__(self) -> str:
        return "\n".join(f"{message['role']}: {message['content']}" for message in self.messages)


def holds_messages(value: Any) -> bool:
    """Return whether a value is meant as a list of messages, also where a CSV file spells it out."""
    if isinstance(value, str):
        return bool(_OBJECTS_IN_A_CELL.match(value))
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and any(is_called(key, ("role", "from")) for key in first)


def columns_of_chats(table: Table, *usual: str) -> list[str]:
    """Return the `usual` columns, if a CSV file has them all and spells out messages in each of their cells."""
    columns = [name for each in usual if table.layout == "csv" and (name := table.find([each]))]
    cells = (as_nested(cell) for name in columns for cell in table.values(name) if cell)
    are_chats = len(columns) == len(usual) and all(isinstance(cell, list) and holds_messages(cell) for cell in cells)
    return columns if are_chats and any(table.values(columns[0])) else []


def read_messages(value: Any, column: str) -> list[Message]:
    """Return the messages in a column's value, in any of their shapes. Raise ValueError if it holds none."""
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):  # As the hub stores them.
        value = [dict(zip(value, row, strict=False)) for row in zip(*value.values(), strict=False)]
    messages = []
    for number, given in enumerate(_objects(value, column), 1):
        try:
            messages.append(_message({key.lower(): each for key, each in given.items() if each is not None}))
        except ValueError as error:
            raise ValueError(f"in message {number} of {column!r}, {error}") from None
    return messages


def read_prompt(record: Record, columns: Sequence[str], context: Sequence[str], *, strip: bool, is_whole: bool) -> Chat:
    """Return the messages in a record's one column of them, or else its `columns` as one message from the user.

    is_whole: whether the column is one of whole chats, so that a text there spells out messages.
    context: those of the columns `system`, `history` and `tools` that the file has.
    strip: whether to drop the space around a column's text. That in a list of messages is always kept.
    """
    messages = []
    tools = []
    for column in context:
        if not record.value(column):
            continue
        if is_called(column, ["tools"]):
            tools = _objects(record.value(column), column)
        elif is_called(column, ["history"]):
            messages += _history(record.value(column), column)
        elif text := _column_text(record, column, strip):
            messages.append({"role": "system", "content": text})
    first = record.value(columns[0])
    if len(columns) == 1 and (is_whole or isinstance(first, list | dict)):
        return Chat(with_context(messages, read_messages(first, columns[0])), tools)
    # Alpaca's `input` is often left out where it is empty.
    given = [columns[0], *(column for column in columns[1:] if record.value(column) is not None)]
    texts = [text for column in given if (text := _column_text(record, column, strip)).strip()]
    return Chat([*messages, {"role": "user", "content": "\n\n".join(texts)}] if texts else [], tools)


def with_context(context: Sequence[Message], messages: Sequence[Message]) -> list[Message]:
    """Return `messages` after `context`. A system message of their own replaces the context's."""
    has_system = any(message["role"] == "system" for message in messages)
    return [*(each for each in context if not (has_system and each["role"] == "system")), *messages]


def with_answer(prompt: Chat, answer: Any, column: str, *, strip: bool) -> Chat:
    """Return a prompt followed by its answer, a text or messages. Only the answer is trained on."""
    if isinstance(answer, list | dict):
        added = read_messages(answer, column)
    else:
        text = _text(answer, column)
        added = [{"role": "assistant", "content": text.strip() if strip else text}]
    earlier = [each | {"weight": 0} if each["role"] == "assistant" else each for each in prompt.messages]
    return Chat([*earlier, *added], prompt.tools)


def read_template(path: str) -> str:
    """Return the chat template in a user's file."""
    location = Location.parse(path)
    if not location.is_file():
        raise InputError(f"the chat template {path!r:.80} is no file.\nPass model, none, or a file in Jinja.")
    (file,) = find_files([path])
    if "{" not in (source := read_text(file, None)):
        raise InputError(f"{location} holds no template in Jinja.\nCheck that it is the right file.")
    return source


def _column_text(record: Record, column: str, strip: bool) -> str:
    text = _text(record.text(column), column)
    return text.strip() if strip else text


def _text(value: Any, name: str) -> str:
    return as_text(value, name).replace("\r\n", "\n")


def _history(value: Any, column: str) -> list[Message]:
    """Alpaca's earlier turns are pairs of a prompt and its answer."""
    pairs = _parsed(value, column)
    if holds_messages(pairs):
        return read_messages(pairs, column)
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"the field {column!r} is not a list of [prompt, answer] pairs")
    turns = (zip(("user", "assistant"), pair, strict=True) for pair in pairs)
    return [{"role": role, "content": _text(text, column)} for turn in turns for role, text in turn]


def _message(given: dict[str, Any]) -> Message:
    speaker = str(given.get("role", given.get("from", ""))).strip().lower()
    if speaker not in _ROLES:
        raise ValueError(f"the role is {speaker[:40]!r}, not one of {', '.join(_SPEAKERS)}")
    content = given.get("content", given.get("value", given.get("text")))
    calls = given.get("tool_calls", [])
    if speaker == "function_call":  # ShareGPT's.
        calls = [_parsed(content, "value")]
        content = ""
    if content is None and not calls:
        raise ValueError("there is no content")
    message: Message = {"role": _ROLES[speaker], "content": _content(content)}
    message |= {key: _text(given[key], key) for key in _PASSED_ON if key in given}
    if calls:
        message["tool_calls"] = [_tool_call(call) for call in _objects(calls, "tool_calls")]
    weight = given.get("weight", 1)
    if weight not in (0, 1, "0", "1"):
        raise ValueError(f"the weight is {weight!r:.40}, not 0 or 1")
    return message if int(weight) else message | {"weight": 0}


def _content(content: Any) -> str:
    if not isinstance(content, list):
        return _text(content, "content")
    parts = [part.get("text") if isinstance(part, dict) else part for part in content]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("a part of the content is not text")
    return _text("".join(map(str, parts)), "content")


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    """OpenAI spells the arguments as JSON in a text, and templates expect an object."""
    function = call.get("function", call)
    if not isinstance(function, dict) or not function.get("name"):
        raise ValueError("a tool call has no function with a name")
    arguments = _parsed(function.get("arguments") or {}, "arguments")
    called = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return called | ({"id": call["id"]} if call.get("id") else {})


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    listed = _parsed(value, name)
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise ValueError(f"the field {name!r} is {listed!s:.40}, not a list of objects")
    checked_text(json.dumps(listed, ensure_ascii=False, default=str))
    return listed


def _parsed(value: Any, name: str) -> Any:
    if isinstance(nested := as_nested(value), str):
        raise ValueError(f"the field {name!r} is {value[:40]!r}, not JSON of a list or an object")
    return nested
