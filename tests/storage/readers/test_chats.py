"""Reading chats in the shapes that people have them, and leaving other tasks as they were read."""

import csv
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import InputError
from spanwise.storage.readers.finetune.examples import read_examples
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.finetune.splits import find_splits
from spanwise.storage.readers.finetune.task import read_task
from spanwise.storage.readers.formats.files import find_files

TURNS = [("system", "Be brief."), ("user", "Add\n\n1, 2"), ("assistant", "3"), ("user", "And 4?"), ("assistant", "7")]
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
SHAREGPT = [{"from": SPEAKERS[role], "value": text} for role, text in TURNS]
ALPACA = {"instruction": "Add", "input": "1, 2", "output": "3"}


def read(folder, *records, left_out=None, **stated):
    file = folder / "chats.jsonl"
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return read_file(file, left_out, **stated)


def read_file(file, left_out=None, **stated):
    return read_examples(find_files([str(file)]), Stated(**stated), Counter() if left_out is None else left_out)


def turns(found):
    (example,) = found.examples
    assert found.layout.kind == "chat"
    return [(message["role"], message["content"]) for message in example.chat.messages], example.chat.answers


@pytest.mark.parametrize(
    "record",
    [
        {"messages": MESSAGES},
        {"id": 7, "Conversations": SHAREGPT, "source": "x"},
        {"system": "Be brief.", "conversations": SHAREGPT[1:]},
        {"system": "Another.", "conversations": SHAREGPT},
        {"prompt": "Add", "prompt_id": "a", "messages": MESSAGES},
        {"messages": [{"Role": role.upper(), "Content": text.replace("\n", "\r\n")} for role, text in TURNS]},
        {"messages": [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in TURNS]},
        {"messages": {"role": [role for role, _ in TURNS], "content": [text for _, text in TURNS]}},
        {"messages": [message | {"tool_calls": None, "name": None} for message in MESSAGES], "tools": None},
    ],
)
def test_the_usual_shapes_are_one_chat(record, tmp_path):
    assert turns(read(tmp_path, record)) == (TURNS, [2, 4])


def test_parquet_and_the_cells_of_a_csv_file_hold_the_same_chat(tmp_path):
    pq.write_table(pa.table({"messages": [MESSAGES]}), tmp_path / "a.parquet")
    assert turns(read_file(tmp_path / "a.parquet")) == (TURNS, [2, 4])
    for spell in (json.dumps, repr):
        with (tmp_path / "a.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["id", "messages"], [1, spell(MESSAGES)]])
        assert turns(read_file(tmp_path / "a.csv")) == (TURNS, [2, 4])


@pytest.mark.parametrize(
    ("record", "stated"),
    [
        ({"prompt": MESSAGES[:4], "completion": MESSAGES[4:]}, {}),
        ({"prompt": MESSAGES[:4], "completion": " 7\n"}, {}),
        ({"messages": MESSAGES[:4], "reply": "7"}, {"label_column": "reply"}),
        ({"messages": [*MESSAGES[:2], MESSAGES[2] | {"weight": 0}, *MESSAGES[3:]]}, {}),
        (
            {"system": "Be brief.", "history": [["Add\n\n1, 2", "3"]], "instruction": "And 4?", "output": "7"},
            {"kind": "chat"},
        ),
    ],
)
def test_earlier_answers_may_be_only_context(record, stated, tmp_path):
    assert turns(read(tmp_path, record, **stated)) == (TURNS, [4])


def test_prompts_and_answers_are_a_chat_only_when_that_is_asked_for(tmp_path):
    assert read(tmp_path, ALPACA).layout.kind == "generation"
    for stated in ({"kind": "chat"}, {"prompts": "chat"}):
        assert turns(read(tmp_path, ALPACA, **stated)) == (TURNS[1:3], [1])
    pair = {"prompt": "1 + 2 =", "completion": " 3\n"}
    assert turns(read(tmp_path, pair, prompts="chat"))[0] == [("user", "1 + 2 ="), ("assistant", "3")]
    assert turns(read(tmp_path, pair, prompts="plain"))[0] == [("user", "1 + 2 ="), ("assistant", " 3\n")]
    assert read(tmp_path, {"text": "a", "label": "b"}, prompts="chat").layout.kind == "classification"
    spelled = {"prompt": json.dumps(MESSAGES), "completion": json.dumps(SHAREGPT)}
    assert [text for _, text in turns(read(tmp_path, spelled, prompts="chat"))[0]] == list(spelled.values())
    found = read(tmp_path, ALPACA, {"instruction": "Count", "output": "1"}, kind="chat")
    assert found.examples[1].texts == ("user: Count",)


def test_a_task_beside_its_chats_is_read_as_before_and_says_so(tmp_path):
    record = {"prompt": "Add", "messages": MESSAGES, "category": "sums"}
    layout = read(tmp_path, record).layout
    assert (layout.kind, layout.texts, layout.unused_chats) == ("classification", ("prompt",), "messages")
    assert turns(read(tmp_path, record, kind="chat")) == (TURNS, [2, 4])
    assert read(tmp_path, {"messages": "Call me", "label": "spam"}).layout.kind == "classification"


def test_tool_calls_are_as_templates_take_them(tmp_path):
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    tools = [{"type": "function", "function": {"name": "add"}}]
    spelled = call | {"function": {"name": "add", "arguments": '{"a": 1}'}}
    openai = [MESSAGES[1], {"role": "assistant", "tool_calls": [spelled]}, {"role": "tool", "content": "3"}]
    called = {"from": "function_call", "value": json.dumps(call["function"])}
    sharegpt = [SHAREGPT[1], called, {"from": "observation", "value": "3"}]
    for record in ({"messages": openai, "tools": tools}, {"conversations": sharegpt, "tools": json.dumps(tools)}):
        chat = read(tmp_path, record).examples[0].chat
        assert chat.messages[1:] == [{"role": "assistant", "content": "", "tool_calls": [call]}, openai[2]]
        assert (chat.tools, chat.answers) == (tools, [1])


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([{"role": "narrator", "content": "x"}], "in message 1 of 'messages', the role is 'narrator'"),
        ([MESSAGES[1], {"role": "assistant"}], "in message 2 of 'messages', there is no content"),
        ([MESSAGES[1], {"role": "assistant", "content": " "}], "message 2 is empty"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "a part of the content is not text"),
        ([MESSAGES[1], MESSAGES[2] | {"weight": 0.5}], "the weight is 0.5, not 0 or 1"),
        (["Add", "3"], "not a list of objects"),
        ("Add", "not JSON"),
        ([{"role": "user", "content": "\ud800"}], "half of a surrogate pair"),
    ],
)
def test_a_bad_chat_is_refused_by_its_line_or_counted(messages, problem, tmp_path):
    records = {"messages": MESSAGES}, {"messages": messages}
    with pytest.raises(InputError, match=f"chats.jsonl, line 2: .*{problem}.*\nFix the line, or pass --skip-bad"):
        read(tmp_path, *records)
    left_out = Counter()
    assert len(read(tmp_path, *records, left_out=left_out, skip_bad_records=True).examples) == 1
    assert left_out == {"bad": 1}


def test_chats_with_nothing_to_learn_are_counted(tmp_path):
    left_out = Counter()
    chats = [MESSAGES, [], None, MESSAGES[:2], MESSAGES[2:4]]
    assert len(read(tmp_path, *({"id": 1, "messages": each} for each in chats), left_out=left_out).examples) == 1
    assert left_out == {"empty": 2, "unanswered": 2}
    read(tmp_path, {"messages": MESSAGES[:2], "reply": "3"})
    with pytest.raises(InputError, match=r"has an answer from the assistant.\n.*--label-column"):
        read_task(find_splits(str(tmp_path / "chats.jsonl"), None), Stated())
