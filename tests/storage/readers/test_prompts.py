"""The reader of prompts."""

import csv
import gzip
import io
import json
from collections import Counter

import pytest

from spanwise import InputError
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.readers.prompts import read_prompts

MESSAGES = [{"role": "user", "content": "Hi"}]


def read(path, data, column=None, bad=None):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return [
        (each.id, each.content)
        for each in read_prompts(
            find_files([str(path)]), None, column, None, Tally(bad is not None, Counter() if bad is None else bad)
        )
    ]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "One, é\nTwo"),
        ("a.txt", "\ufeff\r\nOne, é \r\n\r\n  \r\nTwo\r\n".encode("utf-16-le")),
        ("a.txt.gz", gzip.compress("One, é\rTwo\r".encode())),
        ("a.jsonl", '{"Prompt": "One, é", "text": "an answer"}\n\n{"Prompt": "Two"}'),
        ("a.json", '[{"ask": "One, é"}, {"ask": "Two"}]'),
        ("a.csv", 'ID;Question\n1;"One, é"\n;\n2;Two\n'),
    ],
    ids=range(6),
)
def test_variations_give_the_same_prompts(tmp_path, name, data):
    assert read(tmp_path / name, data) == [("1", "One, é"), ("2", "Two")]


def test_texts_and_conversations_may_be_mixed_and_ids_may_repeat(tmp_path):
    records = [{"id": "a", "prompt": " x\n"}, {"id": "a", "messages": MESSAGES}]
    assert read(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records))) == [("a", " x\n"), ("a#2", MESSAGES)]


@pytest.mark.parametrize("record", ['{"prompt": 3}', '{"prompt": [{"role": "user"}]}', r'{"prompt": "\ud800"}', "{"])
def test_a_bad_record_is_named_or_counted(tmp_path, record):
    data = '{"prompt": "x"}\n' + record
    bad = Counter()
    with pytest.raises(InputError, match=r"a\.jsonl, line 2: "):
        read(tmp_path / "a.jsonl", data)
    assert (read(tmp_path / "a.jsonl", data, bad=bad), bad) == ([("1", "x")], {"bad": 1})


def test_no_prompt_and_no_telling_which_column(tmp_path):
    with pytest.raises(InputError, match="there is no prompt"):
        read(tmp_path / "a.txt", "\n \n")
    with pytest.raises(InputError, match="--text-column"):
        read(tmp_path / "a.jsonl", '{"a": "x", "b": {"c": "y"}}')
    assert read(tmp_path / "a.jsonl", '{"a": "x", "b": {"c": "y"}}', "b.c") == [("1", "y")]


def test_a_passage_stays_with_its_question_and_a_reference_answer_does_not(tmp_path):
    answered = {"messages": [*MESSAGES, {"role": "assistant", "content": "Hello"}]}
    for record, expected in [
        ({"instruction": "Do", "input": "this", "output": "no"}, "Do\n\nthis"),
        ({"question": "Who?", "context": "He."}, "He.\n\nWho?"),
        (answered, MESSAGES),
    ]:
        assert read(tmp_path / "a.jsonl", json.dumps(record)) == [("1", expected)]


def as_csv(**record):
    csv.writer(text := io.StringIO()).writerows([record, record.values()])
    return text.getvalue()


SHAREGPT = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", json.dumps({"conversations": SHAREGPT, "source": "web"})),
        ("a.jsonl", json.dumps({"conversations": {"from": ["human"], "value": ["Hi"]}})),
        ("a.jsonl", json.dumps({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]})),
        ("a.csv", as_csv(id=1, messages=json.dumps(MESSAGES))),
        ("a.csv", as_csv(id=1, Conversations=repr(SHAREGPT))),
    ],
    ids=range(5),
)
def test_every_shape_of_chat_gives_the_same_messages(tmp_path, name, data):
    assert read(tmp_path / name, data) == [("1", MESSAGES)]


def test_a_prompt_that_looks_like_messages_stays_text_and_a_templates_own_role_stays(tmp_path):
    text = json.dumps(MESSAGES)
    own = [{"role": "narrator", "content": "Once"}]
    assert read(tmp_path / "a.csv", as_csv(id=1, prompt=text)) == [("1", text)]
    assert read(tmp_path / "a.jsonl", json.dumps({"messages": own})) == [("1", own)]


def test_a_system_column_goes_first_where_it_is_named_and_filled_and_the_chat_has_none(tmp_path):
    brief = {"role": "system", "content": "Be brief."}
    own = [{"role": "system", "content": "Be kind."}, *MESSAGES]
    records = [{"system": "Be brief.", "prompt": prompt} for prompt in ("Hi", MESSAGES, own)] + [{"prompt": "Hi"}]
    unnamed = read(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    named = read_prompts(find_files([str(tmp_path / "a.jsonl")]), None, None, None, Tally(), system_column="system")
    assert [content for _, content in unnamed] == ["Hi", MESSAGES, own, "Hi"]
    assert [prompt.content for prompt in named] == [[brief, *MESSAGES], [brief, *MESSAGES], own, "Hi"]


def test_an_empty_file_beside_others_needs_no_named_column(tmp_path):
    for name, text in {"a.jsonl": "", "b.csv": "body,label\n", "c.jsonl": '{"body": "x"}'}.items():
        (tmp_path / name).write_text(text)
    assert [each.content for each in read_prompts(find_files([str(tmp_path)]), None, "body", None, Tally())] == ["x"]


def test_a_column_with_a_chats_name_may_hold_something_else(tmp_path):
    logged = '[{"level": "error"}]'
    assert read(tmp_path / "a.csv", "prompt,conversations\na,3\n,2\nc,1\n") == [("1", "a"), ("2", "c")]
    assert read(tmp_path / "a.jsonl", json.dumps({"messages": logged})) == [("1", logged)]


@pytest.mark.parametrize(("system", "user"), [("instruction", "input"), ("prompt", "text"), ("context", "question")])
def test_the_system_column_is_no_part_of_the_prompt(tmp_path, system, user):
    (tmp_path / "a.jsonl").write_text(json.dumps({system: "Be brief.", user: "Hi"}))
    (prompt,) = read_prompts(find_files([str(tmp_path)]), None, None, None, Tally(), system_column=system)
    assert prompt.content == [{"role": "system", "content": "Be brief."}, *MESSAGES]
