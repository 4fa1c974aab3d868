"""The manual's example of a new workflow: one folder, moved into `workflows/` or installed with an entry point."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpora import write_jsonl
from tests.support.manual import ROOT
from tests.support.processes import command, command_json, environment

EXAMPLE = ROOT / "examples/novelty"
STUDY = """
steps:
  novel: {{command: novelty, texts: texts.jsonl, index: books, length: 2}}
  books: {{command: index, corpus: corpus.jsonl, tokenizer: {tokenizer}}}
"""
PROGRAM = """
import json, spanwise
run = spanwise.novelty("texts.jsonl", index="books", length=2)
print(json.dumps([run.summary["novel_share"], run.table("timings").to_pylist()]))
"""


def copy(source, target):
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))


def moved_in(folder):
    for name in ("spanwise", "workflows", "tasks", "storage"):
        copy(ROOT / name, folder / name)
    copy(EXAMPLE, folder / "workflows/novelty")


def installed(folder, package="novelty"):
    copy(EXAMPLE, folder / package)
    (about := folder / f"{package}-1.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[spanwise.workflows]\n{package} = {package}\n")


def test_the_example_is_short():
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLE.glob("*.py")) < 100


@pytest.mark.parametrize("add", [pytest.param(moved_in, marks=pytest.mark.slow), installed])
def test_it_is_a_command_a_function_a_step_a_table_and_a_report(add, words, workspace, tmp_path):
    add(tmp_path / "site")
    write_jsonl(tmp_path / "corpus.jsonl", [[1, 2, 4, 5]])
    write_jsonl(tmp_path / "texts.jsonl", [[1, 2, 4, 9, 5], [7], [4, 5]])
    (tmp_path / "study.yaml").write_text(STUDY.format(tokenizer=words))
    variables = {"PYTHONPATH": str(tmp_path / "site"), "SPANWISE_WORKSPACE": str(workspace)}
    there = {"cwd": tmp_path, **variables}

    assert "novelty " in command("--help", **there).stdout
    assert "The tokens in an n-gram. Default: 4." in command("novelty", "--help", **there).stdout
    study = command_json("run", "study.yaml", "--parallel", 1, **there)
    assert [(step["step"], step["status"]) for step in study["steps"]] == [("books", "finished"), ("novel", "finished")]
    rows = command_json("sql", "select document, ngrams, novel_share from latest_novelty_scores order by 1", **there)
    assert [list(row.values()) for row in rows] == [["d0", 4, 0.5], ["d1", 0, None], ["d2", 1, 0]]
    assert "novelty_scores" in Path(command_json("report", study["run_id"], **there)["path"]).read_text()

    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment(**variables))
    share, timings = json.loads(printed)
    assert (share, [row["reused"] for row in timings if row["stage"] == "novelty"]) == (0.4, [1])
    assert (
        "40.0% of the n-grams" in command("novelty", "--index", "books", "--length", 2, "texts.jsonl", **there).stdout
    )
    # Without its package, its run is still listed and reported.
    assert Path(command_json("report", "latest", "--workspace", workspace)["path"]).is_file()


def test_a_package_that_is_broken_or_takes_a_name_is_left_out_alone(tmp_path):
    for package in ("novelty", "broken", "twin"):
        installed(tmp_path, package)
    (tmp_path / "broken/__init__.py").write_text("import missing_library")
    done = command("--help", PYTHONPATH=str(tmp_path))
    assert "the workflows of broken are left out: No module named 'missing_library'" in done.stderr
    assert "already called 'novelty'" in done.stderr
    assert ("novelty " in done.stdout, "index " in done.stdout) == (True, True)
