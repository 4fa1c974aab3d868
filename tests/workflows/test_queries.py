"""`count`, `search` and `sql --index`, from the words of a command line to what is printed."""

import json
import shlex

import pytest

import spanwise
from spanwise import InputError
from spanwise.output import show
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.workflows.command_line import parse_words
from spanwise.workflows.dispatch import run_command
from tests.support.corpora import GPT2, build_index

RECORDS = [
    {"text": "The cat sat. THE\n  CAT ran from the dog.", "author": "Ann", "year": 1900},
    {"text": "I bathe cats; the cat, [b]the bird[/b].", "author": "Bo", "year": 1910},
    {"text": "No pets, no weight.", "author": "Bo", "year": float("nan")},
    {"text": "See the cat, the cat and the cat.", "year": 1930},
]


@pytest.fixture(scope="module", params=[1, 10**6])
def here(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    build_index(folder, RECORDS, GPT2, request.param)
    return folder / "workspace"


@pytest.fixture
def printed(here, capsys):
    def run(line):
        typed = parse_words([*shlex.split(line), "--workspace", str(here)])
        show(typed.command, run_command(typed.command, typed.values), typed.as_json)
        output = capsys.readouterr().out
        return json.loads(output) if typed.as_json else output

    return run


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--substring", 5),
        ("--ignore-case", 6),
        ("--ignore-case --ignore-spacing", 7),
        ("--ignore-case --ignore-spacing --whole-words", 6),
        ("--ignore-case --documents", 3),
        ("--ignore-case --and 'the dog' --and sat", 1),
        ("--ignore-case --not DOG --not 'cat, the'", 2),
        ("--ignore-case --where author=Bo --where 'year<1920'", 2),
    ],
)
def test_count_and_search_take_the_same_flags(printed, flags, count):
    assert printed(f"count test 'the cat' {flags} --json")["count"] == count
    found = printed(f"search test 'the cat' {flags} --json")
    assert found["count"] == len(found["occurrences"]) == count


def test_counts_by_a_field(printed):
    assert printed("count test ' cat' --by author --json")["groups"] == [
        {"value": None, "count": 3},
        {"value": "Ann", "count": 1},
        {"value": "Bo", "count": 1},
    ]
    shown = printed("count test cat --whole-words --documents --not dog --by @file")
    assert shown.startswith('2 documents with "cat", as whole words; only documents without "dog"')
    assert shown.split()[-2:] == ["corpus.jsonl", "2"]


def test_pages_and_samples_say_how_to_go_on(printed):
    shown = printed("search test 'the cat' --ignore-case --limit 2 --offset 1 --context 1")
    assert [" ba[the cat]s;" in shown, "[b]" in shown, "2 to 3" in shown, "--offset 3" in shown] == [1, 0, 1, 1]
    assert "2 at random" in printed("search test ' cat' --sample 2")
    assert len({printed(f"search test ' cat' --sample 2 --seed {seed}") for seed in range(5)}) > 1


def test_and_and_not_have_names_in_yaml_and_in_python(printed, here, tmp_path, caplog):
    (tmp_path / "query.yaml").write_text("and: ' dog'\nnot: [' bird']\nwhere: {author: Ann}\n")
    assert printed(f"count test ' cat' --config {tmp_path / 'query.yaml'} --json")["count"] == 1
    assert spanwise.count("test", " cat", not_=" dog", where={"year": 1930}, workspace=here).count == 3
    assert spanwise.count("test", " cat", not_="dog", workspace=here).count == 5
    assert "'dog' is rarer than ' dog'" in caplog.text


@pytest.mark.parametrize("flags", ["--fuzzy --ignore-case", "--fuzzy --not a", "--sample 2 --offset 1"])
def test_flags_that_cannot_both_apply_are_refused(printed, flags):
    with pytest.raises(InputError, match=f"{flags.split()[0]} takes no --"):
        printed(f"search test cat {flags}")


def test_documents_are_a_table_whose_texts_are_decoded_only_when_needed(here, monkeypatch):
    def rows(query, index="test"):
        return [tuple(row.values()) for row in spanwise.sql(query, index=index, workspace=here).to_pylist()]

    index = spanwise.open_index("test", here)
    assert rows("select id, source, tokens, text from documents") == [
        (each.id, each.source, len(each.tokens), record["text"])
        for each, record in zip(index.documents(), RECORDS, strict=True)
    ]
    pairs = (
        "select a.id, b.id b from documents a, documents b where a.metadata.author = b.metadata.author and a.id < b.id"
    )
    assert rows(f"{pairs} and b.text like 'No%' and (b.metadata->>'year') is null") == [("d1", "d2")]
    monkeypatch.delattr(Shard.__base__, "texts")
    assert rows("select count(distinct index_name), sum(tokens) from documents", ["test", index.reference]) == [
        (2, 2 * index.token_count)
    ]
    with pytest.raises(InputError, match="with --index documents"):
        rows("from documents", [])
