"""A task's examples, whatever the files that they came from."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.readers.finetune.chats import Chat, columns_of_chats, holds_messages, read_prompt, with_answer
from spanwise.storage.readers.finetune.layouts import HEAD_KINDS, Layout, Stated, recognise
from spanwise.storage.readers.formats.contents import read_head, read_table, read_text
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES, InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally
from spanwise.storage.readers.formats.table import is_called
from spanwise.storage.readers.formats.values import as_label, as_number, as_text, tidy

# How MNLI marks a pair on which its annotators did not agree.
_NO_LABEL = "-"


@dataclass(frozen=True, slots=True)
class Example:
    """`target` is a label, a number, an answer, or the right one of `choices`.

    An answer that has other accepted forms has all of them as its `choices`.
    Of a `chat`, the target is the last answer, and the text is all that comes before that.
    """

    texts: tuple[str, ...]
    target: str = ""
    choices: tuple[str, ...] = ()
    id: str = ""  # The file's name and the line.
    place: str = ""  # The same, for an error message.
    chat: Chat | None = None


@dataclass(frozen=True)
class Examples:
    layout: Layout
    format: str  # Of the files.
    examples: list[Example]


def read_examples(
    files: Sequence[InputFile], stated: Stated, left_out: Counter[str], *, whole: bool = True
) -> Examples:
    """Return the files' examples, or only the first of each. Records that are left out are counted by reason."""
    tally = Tally(stated.skip_bad_records, left_out)
    first = _read(files[0], stated, tally, whole)
    examples = list(first.examples)
    for file in files[1:]:
        other = _read(file, replace(stated, kind=first.layout.kind), tally, whole)
        if (first.layout.texts, first.layout.target) != (other.layout.texts, other.layout.target):
            raise InputError(f"{file.location} has other columns than {files[0].location}.\nGive each task a folder.")
        examples += other.examples
    return replace(first, examples=examples)


def read_inputs(record: Record, layout: Layout) -> Example:
    """Read all of a record but its target."""
    texts = tuple(tidy(record.text(column)) for column in layout.texts)
    return Example(texts, choices=tuple(_choices(record, layout.choices).values()) if layout.choices else ())


def no_examples(file: InputFile) -> InputError:
    """Return the error for a file of which nothing can be used."""
    return InputError(f"{file.location} holds no examples.\nCheck that it is the right file.")


def _read(file: InputFile, stated: Stated, tally: Tally, whole: bool) -> Examples:
    has_columns = file.suffix in TABLE_SUFFIXES or stated.text_columns or stated.label_column
    if not has_columns and stated.kind in (None, "text"):
        text = read_text(file, stated.encoding) if whole else read_head(file, stated.encoding)
        example = Example((tidy(text),), id=file.name, place=str(file.location))
        tally.left_out["empty"] += not any(example.texts)
        return Examples(Layout("text", ("text",)), "file", [example] * any(example.texts))
    table = read_table(file, stated.encoding, tally, whole=whole)
    if not table.records and not whole:  # The first record may be longer than what was read.
        table = read_table(file, stated.encoding, tally)
    if not table.records:
        raise no_examples(file)
    table = table.with_lists(columns_of_chats(table, "prompt", "completion"))
    layout = recognise(table, stated)
    if layout.choices:
        table = table.with_lists([layout.choices])
    elif layout.kind not in HEAD_KINDS and layout.target and is_called(layout.target, ["answers"]):
        table = table.with_lists([layout.target])
    if layout.kind == "chat":
        read = partial(_chat_example, file, layout, stated.prompts != "plain")
    else:
        read = partial(_example, file, layout, _spells_out_choices(table.records, layout))
    return Examples(layout, table.layout, table.convert(read))


def _spells_out_choices(records: Sequence[Record], layout: Layout) -> bool:
    """Whether answers are the right choice's text, and not its key. Among numbers, only the whole file tells."""
    spelled_out = []
    for record in records if layout.choices and layout.target else ():
        with suppress(ValueError):
            choices = read_inputs(record, layout).choices
            answer = tidy(record.text(str(layout.target)))
            spelled_out.append(answer in choices or as_label(answer) in choices)
    return sum(spelled_out) > 0.9 * len(spelled_out)


def _example(file: InputFile, layout: Layout, spelled: bool, record: Record) -> Example:
    example = replace(read_inputs(record, layout), id=f"{file.name}:{record.number}", place=record.place(file))
    if not any(example.texts):
        raise LeftOut("empty")
    if not layout.target:
        return example
    if layout.kind == "generation" and isinstance(record.value(layout.target), list | dict):
        answers = _answers(record, layout.target)
        return replace(example, target=answers[0], choices=answers if answers[1:] else ())
    target = tidy(record.text(layout.target))
    if not target:
        raise ValueError(f"the field {layout.target!r} is empty")
    if target == _NO_LABEL and is_called(layout.target, ["goldlabel"]):
        raise LeftOut("unlabelled")
    if layout.choices:
        choices = {text: text for text in example.choices} if spelled else _choices(record, layout.choices)
        by_key = dict(zip("ABCDEFGHIJ", example.choices, strict=False)) | choices
        right = by_key.get(target) or by_key.get(as_label(target))
        if not right and as_label(target) == "-1":
            raise LeftOut("unlabelled")
        if not right:
            raise ValueError(f"the answer {target!r} is not one of the choices, {', '.join(choices)}")
        target = right
    elif layout.kind == "regression":
        if (number := as_number(target, record.decimal_comma)) is None:
            raise ValueError(f"the field {layout.target!r} is {target[:40]!r}, not a number")
        target = repr(number)
    elif layout.kind == "classification":
        target = target.lower() if target in ("True", "False", "TRUE", "FALSE") else as_label(target)
    return replace(example, target=target)


def _chat_example(file: InputFile, layout: Layout, strip: bool, record: Record) -> Example:
    if record.value(layout.texts[0]) in (None, "") and layout.texts[0] in record.fields and not layout.target:
        raise LeftOut("empty")
    chat = read_prompt(record, layout.texts, layout.context, strip=strip, is_whole=not layout.target)
    if all(message["role"] == "system" for message in chat.messages):
        raise LeftOut("empty")
    if layout.target:
        answer = record.value(layout.target)
        if isinstance(answer, list | dict) and not holds_messages(answer):
            answer = _answers(record, layout.target)[0]
        chat = with_answer(chat, answer, layout.target, strip=strip)
    if not chat.answers:
        raise LeftOut("unanswered")
    for place in chat.answers:
        if not chat.messages[place]["content"].strip() and "tool_calls" not in chat.messages[place]:
            raise ValueError(
                f"the field {layout.target!r} is empty" if layout.target else f"message {place + 1} is empty"
            )
    last = chat.answers[-1]
    about = {"id": f"{file.name}:{record.number}", "place": record.place(file)}
    return Example((str(chat.before(last)),), chat.messages[last]["content"], (), **about, chat=chat)


def _answers(record: Record, column: str) -> tuple[str, ...]:
    """Return the accepted answers, from a list of texts, or from SQuAD's objects with `text`."""
    value = record.value(column)
    listed = value.get("text") if isinstance(value, dict) else value
    if not isinstance(listed, list):
        raise ValueError(f"the field {column!r} is {str(value)[:40]}, not an answer or a list of them")
    texts = (tidy(as_text(each.get("text") if isinstance(each, dict) else each, column)) for each in listed)
    if not (answers := tuple(dict.fromkeys(filter(None, texts)))):
        raise LeftOut("unlabelled")
    return answers


def _choices(record: Record, column: str) -> dict[str, str]:
    """Return the choices by their keys, from ARC's list of objects, the hub's object of lists, or a list of texts."""
    value = record.value(column)
    if isinstance(value, dict) and isinstance(value.get("text"), list) and isinstance(value.get("label"), list):
        value = [{"label": key, "text": text} for key, text in zip(value["label"], value["text"], strict=True)]
    if not isinstance(value, list) or len(value) < 2:
        raise ValueError(f"the field {column!r} is not a list of two or more choices")
    listed = [{"label": n} | (each if isinstance(each, dict) else {"text": each}) for n, each in enumerate(value)]
    choices = {tidy(as_text(each["label"], "label")): tidy(as_text(each.get("text"), "text")) for each in listed}
    if len(choices) < len(value) or not all(choices.values()):
        raise ValueError("a choice is empty, or two have the same label")
    return choices
