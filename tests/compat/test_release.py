"""What a released commit stored still opens, its finished work is still reused, and its interface is still there."""

import json
import re
import sys
import tarfile
from collections import Counter
from dataclasses import fields
from itertools import pairwise
from pathlib import Path

import pytest

import spanwise
from spanwise.output import jsonable
from spanwise.workflows.demo.run import Tour
from spanwise.workflows.engine.jobs_api import Submission
from spanwise.workflows.submit.run import JOB_COLUMNS
from tests.compat.make_release import HERE, run_program
from tests.support import oracles
from tests.support.manual import ROOT
from tests.support.tracked import tracked_runs, tracking_client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stored inputs are found through /proc")

RELEASE = HERE / "4b1d7fa"
# What differs from one run of a command to the next, or with the place of the workspace.
INCIDENTAL = {"run_id", "step_run_id", "workspace", "maps", "path", "kept", "timings", "seconds", "modified"}
INCIDENTAL |= {"shards_reused", "parts_reused", "trials_reused"}
# Defaults that only tune speed or fit and have changed, with the released value there by flag, or where there was none.
RETUNED = {
    ("index", "shard_tokens"): "keyword-only, default None",
    ("embed", "matcher"): "keyword-only, default None",
    ("encode", "test"): "keyword-only, default []",
    ("generate", "model"): "keyword-only, default None",
}


def released(part):
    return json.loads((RELEASE / f"{part}.json").read_text())


def unpack(folder):
    with tarfile.open(RELEASE / "stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def observed(folder, part):
    return json.loads((folder / f"{part}.json").read_text())


def differences(old, new, ignored=frozenset(), place=""):
    """Return where `new` lacks or contradicts something of `old`. It may have more keys, and round otherwise."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{place}/{key} is gone" for key in old.keys() - new.keys()]
        shared = (old.keys() & new.keys()) - ignored
        return missing + [each for key in shared for each in differences(old[key], new[key], ignored, f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = enumerate(zip(old, new, strict=True))
        return [each for number, pair in pairs for each in differences(*pair, ignored, f"{place}/{number}")]
    expected = pytest.approx(old, rel=1e-3, abs=1e-4) if isinstance(old, float) else old
    return [] if new == expected else [f"{place} was {old!r}, and is {new!r}"]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = unpack(tmp_path_factory.mktemp("release"))
    run_program(folder, HERE / "rerun.py", "tables", "artifacts", "interface", "queries")
    return folder


def test_the_comparison_sees_what_is_lost_or_changed_and_allows_what_is_added():
    old = {"rows": [{"score": 0.5, "run_id": "a"}], "name": "x"}
    assert differences(old, {"rows": [{"score": 0.50001, "run_id": "b", "more": 1}], "name": "x"}, {"run_id"}) == []
    assert sorted(differences(old, {"rows": [{"score": 0.6}]}, {"run_id"})) == [
        "/name is gone",
        "/rows/0/run_id is gone",
        "/rows/0/score was 0.5, and is 0.6",
    ]


def test_every_command_flag_and_signature_is_still_there(opened):
    old = released("interface")
    new = observed(opened, "interface")
    for (name, parameter), kind in RETUNED.items():
        old["signatures"][name][parameter] = kind
    assert differences(old["signatures"], new["signatures"]) == []
    for command, flags in old["flags"].items():
        assert set(flags) <= set(new["flags"][command]), command
    for name, parameters in old["signatures"].items():
        added = [kind for key, kind in new["signatures"][name].items() if key not in parameters]
        assert all("default" in kind or "variadic" in kind for kind in added), name


def test_every_table_has_its_columns_in_order_and_its_rows(opened):
    old = released("tables")
    new = observed(opened, "tables")
    assert differences(old, new) == []
    for name, table in old.items():
        assert table["rows"] > 0
        assert list(new[name]["columns"])[: len(table["columns"])] == list(table["columns"])


def test_every_artifact_gives_the_stored_answers(opened):
    old = released("artifacts")
    new = observed(opened, "artifacts")
    for kind, names in old.pop("attributes").items():
        assert set(names) <= set(new["attributes"][kind]), kind
    assert differences(old, new) == []


def test_every_query_prints_the_stored_json(opened):
    new = observed(opened, "queries")
    for rows in (new["usage"], new["remove"]["items"]):
        rows[:] = [row for row in rows if row["item"] != "units/activations"]  # The release stored these, unlisted.
    # `verify` also checks the files that later releases add, and `usage` has the sizes of those.
    assert differences(released("queries"), new, INCIDENTAL | {"checked", "bytes"}) == []


def test_mlflow_keeps_its_runs_and_finds_their_figures_in_the_new_place(opened):
    workspace = opened / "workspace"
    tracked = {run.info.run_id: run for run in tracked_runs(workspace)}
    for run in released("queries")["runs"]:
        assert tracked[run["mlflow_run_id"]].info.status == "FINISHED"
        logged = {file.path for file in tracking_client(workspace).list_artifacts(run["mlflow_run_id"])}
        assert logged == {"run.json", *(file.name for file in Path(workspace, "figures", run["run_id"]).glob("*"))}


def test_the_commands_that_the_program_cannot_run_keep_their_json_keys():
    submitted = Submission("job", "succeeded", 0, '{"run_id": "r"}')
    assert jsonable(submitted).keys() >= {"job_id", "status", "exit_code", "output", "result", "run_id"}
    assert {*JOB_COLUMNS} >= {"job_id", "status", "exit_code", "started_at", "command", "workspace"}
    toured = {field.name for field in fields(Tour)}
    assert toured >= {"workspace", "run_ids", "explanation", "query", "scores", "report"}


def test_each_algorithm_keeps_its_name_and_the_manual_lists_its_corrections():
    sources = [file for folder in ("tasks", "workflows") for file in (ROOT / folder).rglob("*.py")]
    declared = [each for file in sources for each in re.findall(r'= Algorithm\("(.+)", (\d+)\)', file.read_text())]
    versions = {name: int(version) for name, version in declared}
    assert len(versions) == len(declared)
    upgrading = (ROOT / "docs/formats.md").read_text().partition("## Upgrading")[2]
    for name, version in json.loads((HERE / "algorithms.json").read_text()).items():
        assert versions[name] == version or (versions[name] > version and name in upgrading), name


@pytest.mark.slow
def test_a_rerun_computes_no_unit_and_prints_the_stored_json(tmp_path):
    workspace = unpack(tmp_path) / "workspace"
    commits = {file: file.read_bytes() for file in workspace.rglob("commit.json")}
    run_program(tmp_path, HERE / "rerun.py", "workflows")
    assert {file: file.read_bytes() for file in workspace.rglob("commit.json")} == commits
    old = released("workflows")
    new = observed(tmp_path, "workflows")
    for name, run in new.items():  # A later release may warn of more.
        run["warnings"] = [warning for warning in run["warnings"] if warning in old[name]["warnings"]]
    assert differences(old, new, INCIDENTAL) == []

    earlier = ", ".join(repr(run["run_id"]) for run in released("queries")["runs"])
    query = f"select sum(units) as units, sum(reused) as reused from timings where run_id not in ({earlier})"
    (counts,) = spanwise.sql(query, workspace=workspace).to_pylist()
    assert counts["units"] == counts["reused"] > 100
    # Otherwise the `latest_` views would show a rerun's rows beside the released ones.
    query = f"select workflow from runs group by workflow, config_key having not bool_or(run_id in ({earlier}))"
    assert spanwise.sql(query, workspace=workspace).to_pylist() == []


@pytest.mark.usefixtures("in_process")
def test_a_released_fuzzy_index_outlives_a_merge_of_its_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path))
    here = {"workspace": tmp_path / "workspace"}
    before = spanwise.search("books", "w1 w2", fuzzy=True, limit=200, **here).occurrences
    merged = spanwise.compact("books", **here).summary
    assert merged["shards_before"] > merged["shards"] == 1
    assert len(before) == 200
    assert spanwise.search("books", "w1 w2", fuzzy=True, limit=200, **here).occurrences == before
    again = spanwise.embed("books", matcher="small", **here).summary
    assert again["parts"] == again["parts_reused"] == merged["shards_before"]


@pytest.mark.usefixtures("in_process")
def test_a_released_index_answers_the_questions_that_came_later(tmp_path):
    here = {"workspace": unpack(tmp_path) / "workspace"}
    texts = [json.loads(line)["text"] for line in (tmp_path / "inputs/corpus.jsonl").read_text().splitlines()]
    found = spanwise.search("books", "W1  w2", ignore_case=True, ignore_spacing=True, limit=None, **here).occurrences
    expected = oracles.text_occurrences(texts, "w1 w2")
    assert [(int(hit.document[1:]), hit.char_start, hit.char_end) for hit in found] == expected != []
    counted = spanwise.count("books", "w1 w2", substring=True, documents=True, where="id!=d1", **here)
    assert counted.count == len({number for number, *_ in expected} - {1})
    assert spanwise.sql("select text from documents", index="books", **here)["text"].to_pylist() == texts
    pairs = Counter(" ".join(pair) for text in texts for pair in pairwise(text.split()))
    (best,) = spanwise.ngrams("books", length=2, top=1, **here).table("top_ngrams").to_pylist()
    assert best["count"] == pairs[best["text"]] == max(pairs.values())
