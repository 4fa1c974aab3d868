"""Lists and objects in the cells of a CSV file: every reader finds in them what it finds in JSON Lines."""

import json
from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import InputError
from spanwise.storage.readers.benchmarks.files import read_benchmarks
from spanwise.storage.readers.concepts.datasets import read_samples
from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.sample import Reading
from spanwise.storage.readers.finetune.examples import read_examples
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.formats.nested import as_nested
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.readers.prompts import read_prompts
from tests.support.files import saved

WRITERS = {
    "json": lambda rows: pd.DataFrame(rows).map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell)),
    "lists": pd.DataFrame,
    "arrays": lambda rows: pa.Table.from_pylist(rows).to_pandas(),  # As from Parquet, or from `datasets`.
}
CHAT = [{"role": "user", "content": "It's [me], array(1) 2"}, {"role": "assistant", "content": 'Say "hi"\n'}]


def examples(file):
    return [(each.texts, each.target, each.choices) for each in read_examples([file], Stated(), Counter()).examples]


def prompts(file):
    return [each.content for each in read_prompts([file], None, None, None, Tally())]


def items(file):
    return [each.fields for each in read_benchmarks([file], ReadOptions(), Tally(), print)[0].items]


def samples(file):
    return [(each.labels, each.spans) for each in read_samples(file, Reading(), ImageFinder([], None))]


def as_csv(folder, rows, writer="lists"):
    return saved(folder / "a.csv", WRITERS[writer](rows).to_csv(index=False))


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("read", "row"),
    [
        (examples, {"question": "Capital?", "answers": ["Paris", "Lutetia"]}),
        (examples, {"question": "Capital?", "answers": {"text": ["Paris", "Lutetia"], "answer_start": [1, 2]}}),
        (examples, {"question": "Capital?", "choices": ["Paris", "Rome"], "answer": 0}),
        (examples, {"question": "Capital?", "choices": {"text": ["Bern", "Rome"], "label": ["A", "B"]}, "answer": "B"}),
        (examples, {"messages": CHAT}),
        (examples, {"prompt": CHAT[:1], "completion": CHAT[1:]}),
        (prompts, {"messages": CHAT}),
        (items, {"messages": CHAT}),
        (items, {"prompt": CHAT}),
        (items, {"question": "Capital?", "choices": ["Paris", "Rome"], "answer": 0}),
        (samples, {"text": "abc def", "labels": [3, 17]}),
        (samples, {"text": "abc def", "labels": ["joy, mild", "it's"]}),
        (samples, {"text": "abc def", "spans": [{"start": 0, "end": 3, "label": "x"}] * 2}),
        (samples, {"text": "abc def", "spans": [[0, 3], [4, 7]]}),
    ],
)
def test_a_csv_file_gives_what_json_lines_gives(read, row, writer, tmp_path):
    assert read(as_csv(tmp_path, [row], writer)) == read(saved(tmp_path / "a.jsonl", json.dumps(row)))


WORDS = st.text("a ,:'\"\\[]{}()\né", max_size=5) | st.sampled_from(["array(", ", dtype=object)"])
NUMBERS = st.lists(st.integers(-9, 10**6), max_size=40) | st.lists(st.sampled_from([0.5, -2.0, 16.0]), max_size=4)
OBJECTS = st.lists(st.fixed_dictionaries({"a": WORDS, "b": st.lists(WORDS, max_size=2)}), max_size=3)


@pytest.mark.parametrize("writer", WRITERS)
@given(
    NUMBERS | st.lists(WORDS, max_size=4) | st.lists(st.lists(st.integers(0, 99), max_size=40), max_size=3) | OBJECTS
)
def test_what_pandas_prints_is_read_back(writer, value):
    assert as_nested(str(WRITERS[writer]([{"cell": value}])["cell"][0])) == value


@pytest.mark.parametrize(
    "cell", ["3", "'a'", "[joy, fear]", "[1, 2", "{1, 2}", "[exit()]", "[" * 9000, "['" + "\\'" * 10**5]
)
def test_any_other_text_stays_as_it_is(cell):
    assert as_nested(cell) == cell


def test_an_array_that_numpy_has_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv, line 2: the spans are"):
        samples(as_csv(tmp_path, [{"text": "a" * 2000, "spans": list(range(2000))}], "arrays"))


def test_a_list_stays_text_where_a_text_may_be_meant(tmp_path):
    for column, looks_listed in [("answer", True), ("output", False)]:
        read = read_examples([as_csv(tmp_path, [{"question": "Sort.", column: [1, 2]}])], Stated(), Counter())
        assert (read.examples[0].target, read.layout.looks_listed) == ("[1, 2]", looks_listed)
    assert examples(saved(tmp_path / "a.jsonl", '{"question": "Sort.", "answers": "[1, 2]"}'))[0][1] == "[1, 2]"
    assert examples(as_csv(tmp_path, [{"prompt": CHAT, "completion": "A greeting"}]))[0][0] == (str(CHAT),)


def test_prompts_that_could_all_be_chats_stay_text_with_a_warning(tmp_path):
    for cells, count in [([CHAT], 1), ([CHAT, "Hello"], 0)]:
        warnings = []
        file = as_csv(tmp_path, [{"prompt": cell} for cell in cells])
        read = read_prompts([file], None, None, None, Tally(), warn=warnings.append)
        assert [each.content for each in read] == list(map(str, cells))
        assert ["call the column `messages`" in warning for warning in warnings] == [True] * count
