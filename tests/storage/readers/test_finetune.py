"""Reading tasks: their splits, their columns, and the variations and faults of their files."""

import csv
import gzip
import io
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import InputError
from spanwise.storage.readers.finetune.examples import read_examples
from spanwise.storage.readers.finetune.file_labels import label_files
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.finetune.splits import find_splits
from spanwise.storage.readers.formats.delimited import parse_delimited
from spanwise.storage.readers.formats.files import find_files


def read(path, content=None, left_out=None, **stated):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    counter = Counter() if left_out is None else left_out
    found = read_examples(find_files([str(path)]), Stated(**stated), counter)
    return found.layout.kind, [(*example.texts, example.target, *example.choices) for example in found.examples]


GLUE = {
    "RTE": ("index\tsentence1\tsentence2\tlabel\n0\ta\tb\tentailment", ("a", "b", "entailment")),
    "MRPC": ("\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb", ("a", "b", "1")),
    "STS-B": ("index\tgenre\tsentence1\tsentence2\tscore\n0\tnews\ta\tb\t3.800", ("a", "b", "3.8")),
    "CoLA": ("gj04\t0\t*\ta", ("a", "0")),
    "SST-2": ("sentence\tlabel\na \t0\n", ("a", "0")),
    "QNLI": ("index\tquestion\tsentence\tlabel\n0\ta\tb\tentailment", ("a", "b", "entailment")),
    "QQP": ("id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n0\t\t\ta\tb\t1", ("a", "b", "1")),
    "MNLI": (
        "index\tsentence1_parse\tsentence1\tsentence2\tlabel1\tgold_label\n0\tx\ta\tb\ty\tneutral",
        ("a", "b", "neutral"),
    ),
}


@pytest.mark.parametrize("task", GLUE)
def test_glue_is_recognised_by_its_columns(task, tmp_path):
    content, example = GLUE[task]
    assert read(tmp_path / "any.tsv", content) == ("regression" if task == "STS-B" else "classification", [example])


def test_the_real_glue_files_have_their_published_sizes(real_data):
    sizes = {"RTE": (2490, 277), "MRPC": (3668, 408), "STS-B": (5749, 1500), "CoLA": (8551, 1043), "QNLI": (9999, 5463)}
    for task, expected in (sizes | {"SST-2": (67349, 872), "QQP": (8999, 1000), "MNLI": (8999, 1000)}).items():
        splits = find_splits(str(real_data / "glue" / task), None)
        found = [len(read_examples(files, Stated(), Counter()).examples) for files in (splits.training, splits.scored)]
        assert tuple(found) == expected, task


@pytest.mark.parametrize(
    "record",
    [
        {
            "question": {"stem": "q", "choices": [{"text": "x", "label": "A"}, {"text": "y", "label": "B"}]},
            "answerKey": "B",
        },
        {"id": 1, "question": "q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
        {"question": "q", "choices": ["x", "y"], "answer": 1},
        {"question": "q", "choices": ["x", "y"], "answer": 1.0},
        {"question": "q", "options": ["x", "y"], "answer": "B"},
    ],
)
def test_multiple_choice_in_its_usual_shapes(record, tmp_path):
    assert read(tmp_path / "a.jsonl", json.dumps(record)) == ("choice", [("q", "y", "x", "y")])


def test_generation_plain_text_and_stated_columns(tmp_path):
    assert read(tmp_path / "a.jsonl", '{"question": "q", "answer": "so #### 3"}') == (
        "generation",
        [("q", "so #### 3")],
    )
    assert read(tmp_path / "a.txt", "one,\r\ntwo") == ("text", [("one,\ntwo", "")])
    assert read(tmp_path / "b.jsonl", '{"id": 1, "text": "t"}') == ("text", [("t", "")])
    stated = {"text_columns": ("B", "a"), "label_column": "stars", "kind": "regression"}
    assert read(tmp_path / "a.csv", "a,b,stars\nx,y,4", **stated) == ("regression", [("y", "x", "4.0")])


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("text,category\nx,1.1\ny,1.10", ["1.1", "1.10"]),
        ("text;label\nx;1\ny;1,2", ["1", "1,2"]),
        ("text,label\nx,+\ny,-", ["+", "-"]),
        ("text,label\nx,1.0e+01\ny,TRUE", ["10", "true"]),
    ],
)
def test_labels_that_look_like_something_else_stay_classes(content, labels, tmp_path):
    assert read(tmp_path / "a.txt", content, label_column=content[5:].split()[0]) == (
        "classification",
        [*zip("xy", labels, strict=True)],
    )


def test_the_whole_file_tells_whether_a_numeric_answer_is_a_choice_or_its_index(tmp_path):
    def targets(*answers):
        lines = (json.dumps({"question": "q", "choices": ["1", "2", "3"], "answer": answer}) for answer in answers)
        return [example[1] for example in read(tmp_path / "a.jsonl", "\n".join(lines))[1]]

    assert targets("2", "3") == targets(2.0, 3.0) == targets(1, 2, 0)[:2] == ["2", "3"]


def test_no_column_of_sentences_is_dropped_in_silence(tmp_path):
    content = "instruction,input,output\ndo,,done"
    assert read(tmp_path / "a.csv", content) == ("generation", [("do", "", "done")])
    (tmp_path / "b.csv").write_text("title,text,year,label\nA long title,x,1999,1")
    assert read_examples(find_files([str(tmp_path / "b.csv")]), Stated(), Counter()).layout.ignored == ("title",)
    with pytest.raises(InputError, match="has other columns than"):
        read_examples(find_files([str(tmp_path)]), Stated(), Counter())


def test_ordinary_variations_read_alike(tmp_path):
    rows = [('"unclosed, he said', "1"), ("null", "0"), ("NA", "1"), ("caf\u00e9 \u2028 \x0c end", "0")]
    tsv = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)

    def written(**options):
        buffer = io.StringIO()
        csv.writer(buffer, **options).writerows([("Sentence", "LABEL"), *rows])
        return buffer.getvalue()

    records = [{"sentence": text, "label": float(label)} for text, label in rows]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for name, content in [
        ("a.tsv", tsv),
        ("a.tsv", "\n" + tsv.replace("\n", "\r\n\t\r\n")),
        ("a.tsv", tsv.replace("\n", "\t\r")),
        ("a.tsv", tsv.encode("utf-16")),
        ("a.tsv", tsv + "sentence\tlabel"),
        ("a.tsv", written(delimiter="\t", quoting=csv.QUOTE_ALL)),
        ("a.TSV.gz", gzip.compress(tsv.encode("utf-8-sig"))),
        ("a.tsv", written(delimiter="\t")),
        ("a.csv", tsv),
        ("a.csv", written()),
        ("a.csv", "sep=;\n" + written(delimiter=";")),
        ("a.jsonl", "\n".join(map(json.dumps, records))),
        ("a.json", json.dumps(records, indent=1)),
        ("a.parquet", None),
    ]:
        assert read(tmp_path / name, content) == ("classification", rows), (name, content)


@given(st.lists(st.tuples(*[st.text('a ,;"\n\t', max_size=6).map("x{}".format)] * 2)), st.sampled_from(",;|\t"))
def test_whatever_a_csv_writer_writes_is_read_back(rows, separator):
    buffer = io.StringIO()
    quoting = csv.QUOTE_ALL if separator == "\t" else csv.QUOTE_MINIMAL
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows([("a", "b"), *rows])
    assert [tuple(record.fields.values()) for record in parse_delimited(buffer.getvalue().encode())] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.tsv",
            "a\tb\tc\td\tsentence\tlabel\n1\t2\t3\t4\tx\t0\n1\t2\t3\n",
            "a.tsv, line 3: 3 fields, but the header has 6",
        ),
        ("a.csv", 'text,label\n"two\nlines",0\nx,y,1\n', "line 4: 3 fields"),
        ("a.csv", 'text,label\n"open,0\nx,1\n', "line 2: a quotation mark opens a field"),
        ("a.csv", "text,label\nx,\n", "line 2: the field 'label' is empty"),
        ("a.csv", "text,text,label\nx,y,1", "line 1: the header has 'text' twice"),
        ("a.csv", "text,score\nx,1.5\ny,2\nz,high", "line 4: the field 'score' is 'high', not a number"),
        ("a.csv", "text,stars,author\nx,1,y", "--label-column"),
        ("a.csv", "text;score\nx;1.5\ny;2.25\nz;1,234", "line 4: the field 'score' is '1,234', not a number"),
        ("a.csv", "a,b,label\nx,y,1", "--text-columns"),
        ("a.csv", "text,label\n", "holds no examples"),
        ("a.csv", b"text,label\ncaf\xe9,1", "line 2: byte 0xe9 is not UTF-8"),
        ("a.jsonl", '{"text": "x", "label": 1}\n{"text": "y"}', "line 2: the field 'label' is missing"),
        ("a.jsonl", '{"question": "q", "choices": ["x", "y"], "answer": 2}', "line 1: the answer '2' is not one of"),
    ],
)
def test_a_fault_is_named_with_its_place(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


def test_skipping_counts_what_it_leaves_out_but_never_swallows_lines(tmp_path):
    left_out = Counter()
    content = "text,gold_label\nx,0\nshort\n,1\ny,-\nz,1\n"
    assert read(tmp_path / "a.csv", content, left_out, skip_bad_records=True)[1] == [("x", "0"), ("z", "1")]
    assert left_out == {"bad": 1, "empty": 1, "unlabelled": 1}
    with pytest.raises(InputError, match="line 3: a quotation mark"):
        read(tmp_path / "a.csv", 'text,label\nx,0\n"open,0\nx,1\n', skip_bad_records=True)


@pytest.mark.parametrize(
    ("training", "scored", "others"),
    [
        (["train.tsv"], ["dev_matched.tsv"], ["dev_mismatched.tsv", "test_matched.tsv", "train_sample.tsv"]),
        (["train.tsv"], ["dev.tsv"], ["msr_paraphrase_train.txt", "test.tsv", "original/train.tsv", "LICENSE.txt"]),
        (["ARC-Easy-Train.jsonl"], ["ARC-Easy-Dev.jsonl"], ["ARC-Easy-Test.jsonl", "ARC-Easy-Train.csv"]),
        (["train-00000-of-00002.parquet", "train-00001-of-00002.parquet"], ["test-00000-of-00001.parquet"], []),
        (["wiki.train.raw.gz"], ["wiki.valid.raw"], ["wiki.test.raw"]),
        (["train/a.txt", "train/b.txt"], [], []),
    ],
)
def test_splits_are_found_by_name(training, scored, others, tmp_path):
    for name in training + scored + others:
        (tmp_path / "My-Task" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "My-Task" / name).touch()
    splits = find_splits(str(tmp_path / "My-Task"), None)
    found = [
        [file.location.path.partition("My-Task/")[2] for file in each] for each in (splits.training, splits.scored)
    ]
    assert (splits.name, found) == ("my-task", [training, scored])
    with pytest.raises(InputError, match="has no split 'other'"):
        find_splits(str(tmp_path / "My-Task"), "other")
    with pytest.raises(InputError, match="no training file"):
        find_splits(str(tmp_path), None)


def test_a_table_changes_or_removes_a_files_label(tmp_path):
    for name in ("pope.txt", "butler.txt.gz", "unknown.txt"):
        (tmp_path / name).touch()
    files = find_files([str(tmp_path)])
    table = tmp_path / "labels.csv"
    table.write_text("File,Label\nbutler,prose\nunknown.txt,\n")
    assert list(label_files(files, str(table), None).values()) == ["prose", "pope", None]
    (tmp_path / "pope.md").touch()
    with pytest.raises(InputError, match="several texts would get the label 'pope'"):
        label_files(find_files([str(tmp_path)]), None, None)
    table.write_text("file,label\npope.txt,a\npopee.txt,b\n")
    with pytest.raises(InputError, match=r"line 3: 'popee.txt' is 0 of the texts.\nDid you mean 'pope.txt'"):
        label_files(files, str(table), None)
