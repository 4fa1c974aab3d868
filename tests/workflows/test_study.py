"""Studies, and removing what is old."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import spanwise
from spanwise import InputError
from spanwise.cli import cli
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.study.plan import read_study
from spanwise.workflows.submit.shipping import Shipment
from tests.support import models, planted, simulated_scans
from tests.support.corpora import random_documents, write_jsonl
from tests.support.processes import alive, command, start, wait_until
from tests.support.tasks_on_disk import write_task
from tests.support.tracked import rows, tracked_runs

ROOT = Path(__file__).parents[2]
STUDY = """
variables: {length: 3}
defaults: {encoding: utf-8}
steps:
  copies:
    command: trace
    texts: b.jsonl
    index: ${books}
    min-length: ${length}
    name: of ${books.documents} documents
  scores: {command: evaluate, texts: b.jsonl, index: books, methods: [exact, gim]}
  books: {command: index, corpus: a.jsonl, tokenizer: words.json, shard_tokens: 300}
"""


@pytest.fixture
def study(tmp_path, words, monkeypatch, workspace):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPANWISE_WORKSPACE", str(workspace))
    shutil.copy(words, "words.json")
    write_jsonl(Path("a.jsonl"), random_documents(0, 20, 60), prefix="<img src=x>")
    write_jsonl(Path("b.jsonl"), random_documents(1, 3, 60))
    Path("study.yaml").write_text(STUDY)
    return Path("study.yaml")


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


@pytest.mark.usefixtures("cluster")
def test_a_dry_run_tells_what_is_left_and_writes_nothing(study, workspace):
    def outlook(**settings):
        before = files_in(workspace)
        found = spanwise.run(study, dry_run=True, **settings)
        assert files_in(workspace) == before
        return [(step.step, step.status) for step in found.steps]

    assert outlook() == [("books", "to do"), ("copies", "waiting"), ("scores", "waiting")]
    run = spanwise.run(study, only="copies", parallel=1)
    assert outlook() == [("books", "done"), ("copies", "done"), ("scores", "to do")]
    assert outlook(set="length=4")[1] == ("copies", "to do")
    (traced,) = spanwise.sql("select name, config ->> 'index' as pinned from runs where workflow = 'trace'").to_pylist()
    assert (run.ok, traced) == (True, {"name": "of 20 documents", "pinned": spanwise.open_index("books").reference})


@pytest.mark.slow
def test_steps_run_side_by_side_and_a_failure_stops_only_those_that_need_it(study):
    good = (json.dumps({"text": "w1 " * 1000}) + "\n") * 400  # More than is checked before a run starts.
    Path("bad.jsonl").write_text(good + '{"text": w2}\n')
    failing = "  bad: {command: index, corpus: bad.jsonl, tokenizer: words.json}\n"
    study.write_text(f"{STUDY}{failing}  later: {{command: trace, texts: b.jsonl, index: bad}}\n")
    done = command("run", study, code=2)
    assert "[bad] error: " in done.stderr
    steps = {row["step"]: row for row in spanwise.sql("from study_steps").to_pylist()}
    assert [row["status"] for row in steps.values()] == ["finished"] * 3 + ["failed", "skipped"]
    assert ("bad.jsonl, line 401" in steps["bad"]["error"], bool(steps["bad"]["step_run_id"])) == (True, True)
    query = "select max(started_at) < min(finished_at) as overlap from runs where workflow in ('trace', 'evaluate')"
    assert spanwise.sql(query)["overlap"].to_pylist() == [True]


@pytest.mark.slow
def test_two_jobs_that_write_one_name_at_once_leave_both_versions_whole(study, workspace):
    write_jsonl(Path("a.jsonl"), random_documents(0, 600, 300))
    arguments = "--name", "books", "--tokenizer", "words.json", "--shard-tokens", "1k", "--json"
    drivers = [start("index", "a.jsonl", *more, *arguments) for more in ([], ["b.jsonl"])]
    built = [json.loads(driver.communicate(timeout=300)[0]) for driver in drivers]
    assert [spanwise.open_index(f"books@{each['version']}").count([]) for each in built] == [
        each["tokens"] + each["documents"] for each in built
    ]
    assert (spanwise.open_index("books").version in {each["version"] for each in built}, spanwise.verify().ok) == (
        True,
        True,
    )


@pytest.mark.slow
def test_ctrl_c_ends_every_step(study, workspace):
    write_jsonl(Path("a.jsonl"), random_documents(0, 3000, 300))
    driver = start("run", study)
    wait_until(lambda: list(workspace.glob("artifacts/index/books/parts/*/commit.json")))
    family = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    assert "Traceback" not in driver.communicate(timeout=120)[1]
    wait_until(lambda: not alive(family), 10)
    assert spanwise.runs()["status"].to_pylist() == ["interrupted"] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min-length", "min-lenght", r"line 5, step 'copies': there is no setting 'min_lenght'. Did you mean"),
        ("command: trace", "command: trase", "line 5.*\nDid you mean 'trace'"),
        ("${books}", "${bookz}", "no step or variable 'bookz'"),
        ("${books}", "${scores}", "makes nothing with a version"),
        ("corpus: a.jsonl", "corpus: a.jsonl, needs: scores", "need each other"),
        ("  scores:", "  books:", "line 12: 'books' comes twice"),
        ("texts: b.jsonl, index", "texts: c.jsonl, index", "step 'scores': c.jsonl does not exist"),
        ("encoding: utf-8", "encodng: utf-8", "no step has the setting 'encodng'"),
        ("steps:", "step:", "line 4: a study has no section 'step'"),
        ("shard_tokens: 300", "name: a/b", "cannot be a name"),
        ("{length: 3}", "[length]", "line 2: 'variables' is not a mapping"),
        ("{length: 3}", "{length: 3", "cannot be read as YAML"),
    ],
)
def test_the_whole_file_is_checked_before_anything_starts(study, workspace, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(InputError, match=message):
        spanwise.run(study)
    assert not (workspace / "results").exists()


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*-full.yaml")), ids=lambda file: file.stem)
def test_the_full_size_examples_are_valid(file, capsys):
    assert cli.main(["run", str(file), "--check"], standalone_mode=False) == 0
    assert capsys.readouterr().out.count("valid") == len(read_study(str(file)).steps) > 1


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("paper", ["gim", "twikers", "superactivators"])
def test_the_laptop_examples_run_cut_down(paper, tmp_path, workspace, tiny_model, tiny_teacher, monkeypatch):
    monkeypatch.chdir(ROOT)
    data = tmp_path / "data"
    small = [f"model={tiny_teacher}", "tokens=600"]
    if paper == "gim":
        small = [f"model={tiny_model}", "tokens=2k", "positions=1"]
        for seed, name in enumerate(("reference", "eval-books")):
            write_jsonl(data / f"corpus/{name}/a.jsonl", random_documents(seed, 20, 600, alphabet=30))
        lebel = simulated_scans.write_study(data / "fmri/lebel", ("souls", "life", "wheretheressmoke"))
        (lebel / "words").rename(lebel / "words_by_tr")
        shutil.move(lebel / "S1", lebel / "responses_pc200/UTS01")
    elif paper == "twikers":
        small += [f"encoder={tiny_model}", "examples=16"]
        for task in ("RTE", "SST-2"):
            write_task(data / "glue" / task)
        (data / "translations/iliad").mkdir(parents=True)
        for page in ("running", "twikers"):
            shutil.copy(ROOT / f"docs/{page}.md", data / "translations/iliad")
    else:
        small = [f"encoder={tiny_model}", f"tower={models.tiny_vision(tmp_path / 'tower', 'dinov2')}"]
        planted.write_texts(data / "concepts-text/wnut17", (40, 20, 20))
        write_jsonl(data / "concepts-text/semeval14-restaurants/a.jsonl", random_documents(0, 5, 30))
        planted.write_photos(data / "concepts-images/coco-subset", 30)
    settings = {"set": [f"data={data}", *small], "workspace": workspace, "parallel": 1, "workers": 1}
    run = spanwise.run(f"examples/{paper}-laptop.yaml", **settings)
    assert {row["status"] for row in rows(run, "study_steps")} == {"finished"}, run.summary


def test_shipping_keeps_names_and_patterns_and_copies_only_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("S1/a.npy", "words/a.tsv", "words/b.tsv", "words/b.txt", "own/a.npy", "model/config.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name * (100 if "S1" in name else 1))
    given = {
        "responses": "S1",
        "words": "words/*.tsv",
        "arrays": "x=own",
        "llm": "model",
        "matcher": "small",
        "test": "a",
    }
    for written, change in [
        (3, lambda: None),
        (0, Path("words/b.tsv").unlink),
        (1, lambda: Path("own/a.npy").write_text("x")),
    ]:
        change()
        shipment = Shipment(Workspace.at("far"), 100)
        values = EncodeConfig.parse(given).relocated(shipment.place)
        assert (shipment.send(), sorted(shipment.shared)) == (written, [str(tmp_path / "S1"), str(tmp_path / "model")])
    assert [file.read_text() for file in Path(values["words"]).parent.iterdir()] == ["words/a.tsv"]
    assert (values["words"].endswith(f"{tmp_path}/words/*.tsv"), values["matcher"]) == (True, "small")
    own = Path(values["arrays"][0].removeprefix("x="), "a.npy")
    assert (own.is_relative_to(tmp_path / "far/inputs"), own.read_text()) == (True, "x")


@pytest.mark.usefixtures("cluster")
def test_old_versions_and_runs_are_listed_and_removed_and_the_rest_is_whole(study, workspace, capsys):
    settings = {"name": "books", "tokenizer": "words.json", "shard_tokens": 300}
    own = [workspace / name for name in ("inputs/mine/a.txt", "checkpoints/epoch-1/a.pt", "artifacts/plots/a/b.png")]
    for file in own:
        file.parent.mkdir(parents=True)
        file.write_text("the user's")
    first = spanwise.index("a.jsonl", "b.jsonl", **settings)
    traced = spanwise.trace("b.jsonl", index="books")
    between = time.time()
    second = spanwise.index("a.jsonl", **settings)
    old, new = (f"index/books@{run.summary['version']}" for run in (first, second))
    held = {row["item"]: row for row in spanwise.usage().to_pylist()}
    assert (held[old]["note"], held[new]["note"], held[f"runs/{traced.run_id}"]["bytes"] > 0) == (
        "older",
        "current",
        True,
    )
    assert held[new]["bytes"] == spanwise.open_index("books").size_in_bytes
    for item, message in [(new, "is the current version"), ("index/book", "Did you mean"), ("../..", "has no")]:
        with pytest.raises(InputError, match=message):
            spanwise.remove(item)

    count = spanwise.open_index("books").count("w1 w2")
    before = files_in(workspace / "artifacts")
    assert cli.main(["remove", "--older-than", "0", "--dry-run"], standalone_mode=False) == 0
    assert (old in (printed := capsys.readouterr().out), new in printed, files_in(workspace / "artifacts")) == (
        True,
        False,
        before,
    )
    removal = spanwise.remove(older_than=(time.time() - between) / 86400)
    assert {old, f"runs/{first.run_id}", f"runs/{traced.run_id}"} <= {*removal.items["item"].to_pylist()}
    assert (spanwise.runs()["run_id"].to_pylist(), len(spanwise.sql("from traces"))) == ([second.run_id], 0)
    assert [each.data.tags["spanwise.run_id"] for each in tracked_runs(workspace)] == [second.run_id]
    assert len(list(workspace.glob("artifacts/index/books/parts/*"))) == second.summary["shards"]
    assert (spanwise.open_index("books").count("w1 w2"), spanwise.verify().ok) == (count, True)
    spanwise.remove("index/books")
    assert (list(workspace.glob("artifacts/index/*")), all(map(Path.exists, own))) == ([], True)
