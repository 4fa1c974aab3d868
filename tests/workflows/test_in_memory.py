from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spanwise
from spanwise import InputError
from spanwise.workflows.command_line import parse_words
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.in_memory import as_paths
from spanwise.workflows.index.config import IndexConfig

pytestmark = pytest.mark.usefixtures("in_process")

TEXTS = ["The cat sat.", "A dog ran,\nand ran.", "Yes"]
COLUMNS = {"id": ["a", "b", "c"], "text": TEXTS, "year": [1, 2, 3]}
TABLE = pa.table(COLUMNS)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paths_of(corpus):
    with as_paths(IndexConfig, {"corpus": corpus, "name": "test"}) as values:
        return values["corpus"]


@pytest.mark.parametrize(
    "corpus",
    [
        TABLE,
        TABLE.to_batches()[0],
        TABLE.to_reader(),
        COLUMNS,
        TABLE.to_pylist(),
        pd.DataFrame(COLUMNS, index=[7, 5, 9]),
        pd.DataFrame(COLUMNS).set_index("id"),
        datasets.Dataset(TABLE.take([2, 2, 0, 1])).select([2, 3, 0]),
    ],
    ids=type,
)
def test_every_kind_of_table_is_stored_with_its_rows(corpus):
    (path,) = paths_of(corpus)
    assert pq.read_table(path).to_pylist() == TABLE.to_pylist()


@pytest.mark.parametrize("kind", [list, tuple, pa.array, pd.Series, np.array, lambda texts: pa.chunked_array([texts])])
def test_strings_are_one_column_whose_content_decides_its_path(kind, caplog):
    (path,) = paths_of(kind([*TEXTS, None]))
    assert pq.read_table(path).to_pydict() == {"text": [*TEXTS, None]}
    assert [path] == paths_of([*TEXTS, None]) != paths_of(TEXTS)
    assert not caplog.records


def test_tables_are_named_by_their_keys_or_their_places():
    named = datasets.DatasetDict(dev=datasets.Dataset(TABLE), test=datasets.Dataset(TABLE))
    assert [Path(path).name for path in paths_of(named)] == ["dev.parquet", "test.parquet"]
    assert [Path(path).name for path in paths_of([TABLE, "a.txt", TABLE])] == [
        "corpus-1.parquet",
        "a.txt",
        "corpus-3.parquet",
    ]


@pytest.mark.parametrize(
    "paths",
    [
        "The cat sat.",
        ["corpsu"],
        ["corpsu", "dta"],
        ["my corpus.jsonl"],
        ["my books/"],
        ["/data/my books"],
        ["s3://bucket/my books"],
        ["my books/*", "my plays"],
        ["training data"],
        ["training data", "other dta", "more dta"],
        ["training d?ta"],
        [Path("my books")],
    ],
    ids=str,
)
def test_what_may_be_a_path_is_one(paths):
    Path("training data").mkdir()
    assert paths_of(paths) == paths
    assert not Path("spanwise-workspace").exists()


def test_a_mistyped_path_is_an_error_or_at_least_a_warning(caplog):
    with pytest.raises(InputError, match=r'corpsu does not exist.\n.*\{"text": strings\}'):
        spanwise.index(["corpsu"], name="test")
    typed = parse_words(["index", *TEXTS, "--name", "test"])
    with pytest.raises(InputError, match="does not exist"):
        run_command(typed.command, typed.values)
    for strings in (["training dta"], ["corpsu.jsonl", *TEXTS[:2]]):
        assert paths_of(strings) != strings
        assert repr(strings[0]) in caplog.records[-1].getMessage()


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (TABLE[:0], "corpus has no rows"),
        (datasets.Dataset(TABLE[:0]), "corpus has no rows"),
        (pd.DataFrame({"text": ["a", 1]}), "values of one type"),
        (["A lone \ud800 surrogate."], "valid Unicode"),
    ],
)
def test_what_is_no_table_is_refused(corpus, message):
    with pytest.raises(InputError, match=message):
        paths_of(corpus)


def test_a_corpus_and_a_benchmark_in_memory_are_indexed_traced_reused_and_removed(workspace, words):
    corpus = pd.DataFrame({"id": ["a", "b"], "body": ["w1 w2 w4 w5", "w6 w7"], "year": [1900, 1901]})
    settings = {"name": "test", "tokenizer": words, "workspace": workspace}
    assert spanwise.index(corpus, dry_run=True, **settings).left
    with pytest.raises(InputError, match="unit_token"):
        spanwise.index(corpus, unit_token=5, **settings)
    assert not list(workspace.iterdir())

    spanwise.index(corpus, **settings)
    assert not spanwise.index(corpus.copy(), dry_run=True, **settings).left
    assert spanwise.open_index("test", workspace).document("b").metadata == {"year": 1901}
    run = spanwise.trace(["w9 w9", "w2 w4 w5"], index="test", min_length=2, workspace=workspace)
    assert run.table("traces").select(["item", "document"]).to_pylist() == [
        {"item": "texts.parquet:2", "document": "a"}
    ]
    copies = [item for item in spanwise.usage(workspace=workspace)["item"].to_pylist() if item.startswith("inputs/")]
    spanwise.remove(copies, workspace=workspace)
    assert (len(copies), list((workspace / "inputs").iterdir())) == (2, [])


@pytest.mark.parametrize(("name", "separator"), [("corpus.csv", ","), ("corpus.tsv.gz", "\t")])
def test_a_corpus_in_csv_or_tsv_is_indexed(workspace, words, name, separator):
    pd.DataFrame({"id": ["a", "b"], "text": ["w1, w2", "w6\nw7"], "year": [1900, 1901]}).to_csv(name, sep=separator)
    spanwise.index(name, name="test", tokenizer=words, workspace=workspace)
    document = spanwise.open_index("test", workspace).document("b")
    assert (document.text, document.metadata["year"]) == ("w6\nw7", "1901")
