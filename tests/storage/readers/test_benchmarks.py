"""Benchmarks as they are published, the scores on them, and their clean copies."""

import json
from collections import Counter

import pytest

from spanwise import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.benchmarks.files import read_benchmarks
from spanwise.storage.readers.benchmarks.scores import read_scores
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.writers.benchmarks import copy_benchmark
from tests.support.files import saved


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(path, content, *fields):
    options = ReadOptions(text_documents="line", text_columns=fields)
    return read_benchmarks([saved(path, content)], options, Tally(False), print)[0]


def roles(item):
    return " ".join(f"{field.role[:2]}:{field.text}" for field in item.fields)


SQUAD = {
    "version": "v2.0",
    "data": [
        {
            "title": "Bees",
            "paragraphs": [
                {
                    "context": "P",
                    "qas": [{"id": "x", "question": "Q", "answers": [{"text": "Yes", "answer_start": 3}]}],
                },
                {"context": "R", "qas": [{"id": "y", "question": "S", "answers": [], "is_impossible": True}]},
            ],
        }
    ],
}
CHAT = [{"role": "system", "content": "P"}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": "Yes"}]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"question": "Q", "answer": "Yes"}, "qu:Q an:Yes"),
        ({"Question": "Q", "answer": 4}, "qu:Q an:4"),
        ({"question": "Q", "answer": None}, "qu:Q"),
        ({"question": "Q", "answer": "(B)"}, "qu:Q"),
        (
            {"task_id": "H/0", "prompt": "Q", "entry_point": "f", "canonical_solution": "Yes", "test": "T"},
            "qu:Q an:Yes co:T",
        ),
        ({"question": "Q", "subject": "s", "choices": ["x", "y"], "answer": 1}, "qu:Q ch:x ch:y"),
        ({"question": "Q", "choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "B"}, "qu:Q ch:x ch:y"),
        ({"question": {"stem": "Q", "choices": [{"text": "x", "label": "A"}]}, "answerKey": "A"}, "qu:Q ch:x"),
        (
            {"context": "P", "question": "Q", "answers": {"text": ["Yes", "No"], "answer_start": [1, 2]}},
            "co:P qu:Q an:Yes an:No",
        ),
        ({"question": "Q", "answer": ["Yes", "No"]}, "qu:Q an:Yes an:No"),
        ({"question": "Q", "passage": "P", "answer": True}, "qu:Q co:P"),
        ({"messages": CHAT, "source": "s"}, "co:P qu:Q an:Yes"),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "Yes"}]}, "qu:Q an:Yes"),
        ({"examples": [{"input": "Q", "target_scores": {"x": 1, "y": 0}}]}, "qu:Q ch:x ch:y"),
        ({"text": "Q", "code": "Yes", "task_id": 1}, "an:Yes qu:Q"),
        (SQUAD, "co:P qu:Q an:Yes"),
    ],
)
def test_the_usual_fields_are_found(tmp_path, record, expected):
    assert roles(read(tmp_path / "b.jsonl", lines(record)).items[0]) == expected


def test_a_csv_file_has_a_header_unless_it_is_mmlus(tmp_path):
    rows = '"Q; with; a\nbreak",w,x,y,z,B\r\nR,1,2,3,4,A\r\n'
    expected = ["qu:Q; with; a\nbreak ch:w ch:x ch:y ch:z", "qu:R ch:1 ch:2 ch:3 ch:4"]
    for header in ("", "question,A,B,C,D,answer\n"):
        assert list(map(roles, read(tmp_path / "b.csv", header + rows).items)) == expected
    (item,) = read(tmp_path / "b.csv", "id,question,A,B,C,D\n7,Q,w,x,y,z\n").items
    assert (item.id, roles(item)) == ("7", "qu:Q ch:w ch:x ch:y ch:z")


def test_fields_can_be_named_and_each_error_says_how(tmp_path):
    content = lines({"riddle": {"body": "Q"}, "reply": "Yes", "context": "P"}, {"riddle": {"body": "R"}, "reply": "No"})
    assert roles(read(tmp_path / "b.jsonl", content, "riddle.body", "reply", "context").items[0]) == "qu:Q an:Yes co:P"
    with pytest.raises(InputError, match=r"b\.jsonl has no field 'riddle\.stem'"):
        read(tmp_path / "b.jsonl", content, "riddle.stem")
    with pytest.raises(InputError, match=r"(?s)the question could not be told.*--fields"):
        read(tmp_path / "b.jsonl", lines({"riddle": "Q", "reply": "Yes"}))
    with pytest.raises(InputError, match=r"line 1: its question has .* after --corpus in quotation marks"):
        read(tmp_path / "b.jsonl", lines({"text": "novel " * 50_000}))


@pytest.mark.parametrize("indent", [None, 1])
def test_a_nested_benchmark_is_copied_without_an_item(tmp_path, indent):
    benchmark = read(tmp_path / "b.json", json.dumps(SQUAD, indent=indent))
    copy_benchmark(benchmark, {benchmark.items[0]}, None, Location.parse(tmp_path / "clean.json"))
    expected = json.loads(json.dumps(SQUAD))
    expected["data"][0]["paragraphs"][0]["qas"] = []
    assert (tmp_path / "clean.json").read_text() == json.dumps(expected, indent=indent) + "\n"
    assert read(tmp_path / "b.json", (tmp_path / "clean.json").read_text()).items == benchmark.items[1:]


def test_scores_are_told_by_id_or_by_the_harnesss_copy_of_the_item(tmp_path):
    items = read(tmp_path / "b.csv", "Same,w,x,y,z,B\nSame,1,2,3,4,A\nOther,w,x,y,z,C\n").items

    left_out = Counter()

    def scores(name, content):
        return read_scores([saved(tmp_path / name, content)], items, left_out, print)

    def sample(question, choices, value, name="none"):
        about = {"doc_id": 0, "filter": name, "metrics": ["acc", "bleu"], "acc": value, "bleu": ["a", "b"]}
        return about | {"doc": {"question": question, "choices": list(choices), "answer": 1}}

    samples = sample("Same ", "1234", 1.0), sample("Same", "wxyz", 0.0), sample("Other", "wxyz", True, "strict")
    assert scores("s.jsonl", lines(*samples)) == {"acc": {1: 1, 0: 0}, "acc,strict": {2: 1}}
    assert scores("s.csv", "id;grade\nb.csv:3;0,5\nb.csv:1;TRUE\nb.csv:2;\n") == {"grade": {2: 0.5, 0: 1}}
    assert left_out == {"unscored": 1}
    with pytest.raises(InputError, match=r"s\.csv, line 3: no item has the id '1'; theirs are like 'b\.csv:1'"):
        scores("s.csv", "id,score\nb.csv:1,1\n1,1\n")
    with pytest.raises(InputError, match="line 2: its item has a score for acc already"):
        scores("s.jsonl", lines(samples[0], samples[0]))
    with pytest.raises(InputError, match="line 1: its `doc` is no item"):
        scores("s.jsonl", lines(sample("Unknown", "wxyz", 1)))


@pytest.mark.parametrize("key", ["1", "1.0", "1E+00"])
def test_an_answer_that_points_to_a_choice_is_no_text_however_it_is_spelled(key, tmp_path):
    (item,) = read(tmp_path / "b.csv", f"question,choices,answer\nQ,['x' 'y'],{key}\n").items
    assert roles(item) == "qu:Q ch:x ch:y"
