"""What else may lie in a workspace, or happen to it, and the commands that must go on all the same."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, nullcontext
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pytest

import spanwise
from spanwise.storage.results import mlflow_store, records, tracking
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.engine.job import Job
from spanwise.workflows.evaluate.config import EvaluateConfig
from spanwise.workflows.evaluate.tables import LM_SCORES
from spanwise.workflows.registry import results_in
from tests.support.corpora import random_documents, write_jsonl
from tests.support.processes import alive, free_port, start, wait_until
from tests.support.tracked import tracked_runs


@pytest.fixture
def build(workspace, words, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", random_documents(0, 20, 50))
    return lambda: spanwise.index(corpus, name="a", tokenizer=words, workspace=workspace)


def test_no_stray_file_changes_what_a_command_gives(build, workspace):
    def answers():
        items = spanwise.usage(workspace=workspace)["item"].to_pylist()
        rows = spanwise.sql("from timings", workspace=workspace)
        return items, rows, spanwise.runs(workspace=workspace), spanwise.verify(workspace=workspace)

    run = build()
    before = answers()
    for path in list(workspace.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
        if path.is_dir():
            for name in (".DS_Store", "notes.parquet", "notes.json", os.fsdecode(b"caf\xe9")):
                (path / name).write_text("mine")
    shutil.copytree(workspace / "artifacts/index/a", workspace / "artifacts/index/a copy")
    for file in workspace.glob(f"results/timings/{run.run_id}*"):
        shutil.copy(file, file.with_stem(f"{file.stem} (1)"))
    (workspace / "results.duckdb").unlink()

    assert answers() == before
    with duckdb.connect(workspace / "results.duckdb", read_only=True) as client:
        assert client.sql("select count(*) from timings").fetchall() == [(len(before[1]),)]
    assert build().summary["shards_reused"] == 1
    assert Path(spanwise.report(workspace=workspace).path).is_file()


@pytest.mark.parametrize("damaged", ["run_records/{}.end.parquet", "input_files/{}.00001.parquet"])
def test_a_damaged_result_stops_only_the_queries_that_need_it(build, workspace, damaged, caplog):
    file = workspace / "results" / damaged.format(build().run_id)
    file.write_bytes(file.read_bytes()[:-9])
    (workspace / "results.duckdb").unlink()

    second = build()
    assert spanwise.runs(workspace=workspace)["status"][0].as_py() == "finished"
    assert len(second.table("input_files")) == 1
    assert f"runs/{second.run_id}" in spanwise.usage(workspace=workspace)["item"].to_pylist()
    assert file.name in caplog.text
    assert [file.name in problem.fault for problem in spanwise.verify(workspace=workspace).problems] == [True]


@pytest.mark.parametrize("foreign", ["another version", "no database"])
def test_an_mlflow_store_that_cannot_be_opened_is_set_aside_and_rebuilt(build, workspace, foreign):
    run = build()
    if foreign == "no database":
        (workspace / "mlflow.db").write_text("not one" * 100)
    else:
        with closing(sqlite3.connect(workspace / "mlflow.db")) as store, store:
            store.execute("update alembic_version set version_num = 'of_next_year'")
    tracking.mirror(results_in(Workspace.at(workspace)))
    assert len(list(workspace.glob("mlflow-*.db"))) == 1
    assert [each.data.tags["spanwise.run_id"] for each in tracked_runs(workspace)] == [run.run_id]


def record_old_runs(workspace, count):
    for _ in range(count):
        run_id = records.new_run_id()
        about = {"workflow": "index", "name": "old", "environment": records.this_environment()}
        records.write_record(Workspace.at(workspace), run_id, "start", **about)
        records.write_record(Workspace.at(workspace), run_id, "end", status="finished")


def test_a_long_replay_is_left_to_ui(build, workspace, caplog):
    record_old_runs(workspace, 25)
    build()
    assert len(tracked_runs(workspace)) == 1
    assert "MLflow lacks 25 earlier runs. `spanwise ui` replays them." in caplog.text

    tracking.mirror(results_in(Workspace.at(workspace)))
    (workspace / ".mlflow.mirrored").unlink()
    caplog.clear()
    build()
    assert (len(tracked_runs(workspace)), "MLflow lacks" in caplog.text) == (27, False)


@pytest.mark.slow
def test_sigterm_interrupts_a_replay_and_the_next_one_completes_it(build, workspace):
    record_old_runs(workspace, 60)
    build()

    def replayed():
        return len(list(workspace.glob("results/run_records/*.mlflow.parquet")))

    ui = start("ui", "--workspace", workspace, "--port", free_port())
    try:
        wait_until(lambda: replayed() > 3, seconds=120)
        ui.terminate()
        _, errors = ui.communicate(timeout=60)
    finally:
        for process in alive([ui]):
            os.killpg(process.pid, signal.SIGKILL)
    assert ui.returncode == 1
    assert errors.split("date...")[1].strip() == "error: interrupted. Run the same command again to go on from here."
    assert replayed() < 61

    tracking.mirror(results_in(Workspace.at(workspace)))
    assert [each.info.status for each in tracked_runs(workspace)] == ["FINISHED"] * 61


@pytest.mark.parametrize("moment", ["close", "rollback"])
@pytest.mark.parametrize(("error", "logged"), [(KeyboardInterrupt, False), (OSError, True)])
def test_an_interrupt_in_mlflows_connection_pool_logs_no_traceback(caplog, moment, error, logged):
    from sqlalchemy.pool import NullPool

    mlflow_store.load_mlflow()
    connection = Mock(**{f"{moment}.side_effect": error})
    with nullcontext() if logged else pytest.raises(error):
        NullPool(lambda: connection).connect().close()
    assert ("Traceback" in caplog.text) == logged


def test_stored_activations_are_listed_and_removed(build, workspace):
    build()
    attempt = Workspace.at(workspace).units("activations").attempt("0" * 24 + "-1c")
    attempt.write("states.npy", bytes(5000))
    attempt.commit(None)
    assert spanwise.remove("units/activations", workspace=workspace).freed_bytes > 5000


def test_a_query_sees_a_run_that_is_being_removed_whole_or_not_at_all(workspace):
    def publish(job, _):
        for _ in range(20):
            job.publish(LM_SCORES, [{"dataset": "d"}])

    def rows_of_each_run():
        return set(spanwise.sql("select count(*) from lm_scores group by run_id", workspace=workspace)[0].to_pylist())

    config = EvaluateConfig.parse({"texts": "unused", "workspace": workspace})
    runs = [Job("evaluate", config).run(publish).run_id for _ in range(4)]
    remover = threading.Thread(target=lambda: [spanwise.remove(run, workspace=workspace) for run in runs])
    seen = rows_of_each_run()
    remover.start()
    while remover.is_alive():
        seen |= rows_of_each_run()
    assert seen == {20}
    assert len(spanwise.sql("from lm_scores", workspace=workspace)) == 0


def test_an_input_that_is_edited_during_a_run_stops_it_and_is_read_anew(build, workspace, tmp_path, monkeypatch):
    compute = Job.compute

    def compute_and_edit(job, stage, *arguments, **options):
        outputs = compute(job, stage, *arguments, **options)
        if stage == "survey":
            write_jsonl(tmp_path / "corpus.jsonl", random_documents(1, 30, 50))
        return outputs

    with monkeypatch.context() as patch:
        patch.setattr(Job, "compute", compute_and_edit)
        with pytest.raises(spanwise.InputError, match=r"corpus\.jsonl changed while it was being read"):
            build()
    assert spanwise.runs(workspace=workspace)["status"].to_pylist() == ["failed"]
    assert build().summary["documents"] == 30


def test_a_read_only_workspace_is_verified_and_reported(build, workspace, tmp_path):
    read_only = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', workspace]
    if not shutil.which("unshare") or subprocess.run([*read_only, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    build()
    program = "import spanwise; print(spanwise.verify().ok, spanwise.report(out='page.html').kept)"
    options = {"cwd": tmp_path, "env": os.environ | {"SPANWISE_WORKSPACE": str(workspace)}, "text": True}
    done = subprocess.run([*read_only, sys.executable, "-c", program], capture_output=True, **options)
    assert done.stdout == "True None\n", done.stderr
    assert (tmp_path / "page.html").is_file()


@pytest.mark.parametrize("name", ["buckets.npy", "starts.npy", "suffixes.npy", "tokens.npy", "documents.parquet"])
def test_a_flipped_bit_in_a_small_file_is_refused_and_then_rebuilt(build, workspace, name):
    build()
    expected = spanwise.search("a", "w1 w2", workspace=workspace)
    (file,) = workspace.glob(f"artifacts/index/a/parts/*/*/{name}")
    data = bytearray(file.read_bytes())
    data[140] ^= 0x80
    file.write_bytes(data)
    with pytest.raises(spanwise.SpanwiseError, match=f"{name} does not match its checksum.\nRun `spanwise verify`"):
        spanwise.search("a", "w1 w2", workspace=workspace)
    assert build().summary["shards_reused"] == 0
    assert spanwise.search("a", "w1 w2", workspace=workspace) == expected
