import gzip
import json

import pytest

import spanwise
from spanwise import InputError
from tests.support.browser import browser_page
from tests.support.corpora import GPT2

pytestmark = pytest.mark.usefixtures("in_process")

ITEMS = [
    {
        "id": "boat",
        "question": "The keeper said, \"It's the miller's <b>boat</b>.\" How far had it drifted by nine?",
        "answer": 12,
    },
    {
        "id": "well",
        "question": "A snail climbs three feet of a dry well by day and slips two by night. When is it out?",
        "answer": "On the eighth day",
    },
    {
        "id": "hens",
        "question": "Seven hens lay seven eggs in seven days, so how many would a dozen lay in a fortnight?",
        "answer": "24",
    },
    {"id": "bees", "question": "Who keeps bees?", "answer": "a beekeeper"},
]
DOCUMENTS = [
    "Nothing of note \U0001f41d.",
    f"\U0001f41d Puzzles.\n{ITEMS[0]['question'].upper()}\nIt went 12 miles.",
    json.dumps(ITEMS[0]),
    ITEMS[1]["question"].replace(" ", "\n"),
    "Who keeps bees? A beekeeper.",
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPANWISE_WORKSPACE", str(tmp_path / "workspace"))
    (tmp_path / "corpus/deep").mkdir(parents=True)
    # Their ids are all the same, so only its place tells which document leaks.
    records = [{"id": "same", "text": text} for text in DOCUMENTS]
    (tmp_path / "corpus/a.jsonl.gz").write_bytes(gzip.compress(lines(records[:3])))
    (tmp_path / "corpus/deep/b.txt").write_text(DOCUMENTS[3])
    (tmp_path / "corpus/deep/c.txt").write_text(DOCUMENTS[4])
    (tmp_path / "quiz.jsonl").write_bytes(lines(ITEMS))
    (tmp_path / "scores.csv").write_text("id,correct\nboat,1\nwell,1\nhens,0\n")
    return tmp_path


def columns(run, table, *names):
    return [tuple(row.values()) for row in run.table(table).select(names).to_pylist()]


def test_one_command_gives_the_verdicts_the_clean_copies_and_the_report(files):
    settings = {"corpus": "corpus", "scores": "scores.csv", "clean_benchmark": "clean.jsonl", "clean_corpus": "clean"}
    assert spanwise.audit("quiz.jsonl", dry_run=True, **settings).left
    assert not (files / "clean").exists()
    run = spanwise.audit("quiz.jsonl", report=True, **settings)
    assert columns(run, "audit_items", "item", "verdict", "score", "documents") == [
        ("boat", "contaminated", 1, 2),
        ("well", "partial", 0.75, 1),
        ("hens", "clean", 0, 0),
        ("bees", "too_short", None, 0),
    ]
    texts = {"a.jsonl:2": DOCUMENTS[1], "a.jsonl:3": DOCUMENTS[2], "deep/b.txt": DOCUMENTS[3]}
    matches = columns(run, "audit_matches", "source", "char_start", "char_end", "text")
    assert [texts[source][start:end] for source, start, end, _ in matches] == [text for *_, text in matches]
    assert [text for *_, text in matches[:2]] == [ITEMS[0]["question"].upper()[:-1], "12"]
    assert (run.summary["datasets"][0]["rate"], run.summary["leaking_documents"]) == (0.25, 3)
    assert columns(run, "audit_scores", "subset", "mean")[:2] == [("all", 2 / 3), ("clean", 0)]

    assert (files / "clean.jsonl").read_bytes() == lines(ITEMS[2:])
    assert sorted(file.name for file in (files / "clean").rglob("*.*")) == ["a.jsonl.gz", "c.txt"]
    assert gzip.decompress((files / "clean/a.jsonl.gz").read_bytes()) == lines([{"id": "same", "text": DOCUMENTS[0]}])
    again = spanwise.audit("quiz.jsonl", corpus="clean")
    assert columns(again, "audit_items", "verdict") == [("clean",)] * 3 + [("too_short",)]

    (report,) = files.glob("workspace/figures/*/report.html")
    assert report.parent.name == run.run_id
    with browser_page() as page:
        page.goto(f"file://{report}")
        item, copy = page.locator(".texts").first.locator("pre").all()
        assert item.locator(".match").first.inner_text() == ITEMS[0]["question"][:-1]
        assert copy.locator(".match").first.inner_text() == ITEMS[0]["question"].upper()[:-1]
        assert item.bounding_box()["y"] == copy.bounding_box()["y"]


def test_an_index_gives_what_its_files_give_however_it_is_sharded_for_each_benchmark(files):
    (files / "other.jsonl").write_bytes(lines(ITEMS[1:3]))
    benchmarks = ["quiz.jsonl", "other.jsonl"]
    expected = spanwise.audit(benchmarks, corpus="corpus")
    assert columns(expected, "audit_rates", "dataset", "partial", "documents") == [("quiz", 1, 3), ("other", 1, 1)]
    for name, sharding in {"merged": {"unit_tokens": 20}, "apart": {"shard_tokens": 20}}.items():
        spanwise.index("corpus", name=name, tokenizer=GPT2, **sharding)
        run = spanwise.audit(benchmarks, index=name)
        for table in ("audit_items", "audit_matches", "audit_fields"):
            assert run.table(table).drop_columns("run_id") == expected.table(table).drop_columns("run_id")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either --index or --corpus"),
        ({"index": "books", "clean_corpus": "clean"}, "Pass them with --corpus"),
        ({"corpus": "corpus", "clean_corpus": "corpus"}, "would replace"),
        ({"corpus": "corpus", "clean_corpus": "link"}, "would replace"),
        ({"corpus": "corpus", "clean_corpus": "corpus/clean"}, "would become a part of the input"),
        ({"corpus": "corpus", "clean_corpus": "scores.csv"}, "needs a folder"),
        ({"corpus": "corpus", "clean_benchmark": "quiz.jsonl"}, "would replace"),
    ],
)
def test_a_mistake_is_refused_before_any_work_and_no_input_is_written_over(files, settings, message):
    (files / "link").symlink_to("corpus")
    with pytest.raises(InputError, match=message):
        spanwise.audit("quiz.jsonl", **settings)
    assert not (files / "workspace").exists()
