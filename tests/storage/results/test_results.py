import json
import subprocess
import sys
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spanwise
from spanwise.storage.results import records, tracker, tracking
from spanwise.storage.results.tables import RUN_RECORDS
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.engine.job import Job
from spanwise.workflows.evaluate.config import EvaluateConfig
from spanwise.workflows.evaluate.tables import LM_SCORES
from spanwise.workflows.registry import all_tables
from tests.support.processes import environment, wait_until
from tests.support.tracked import tracked_runs


def job_in(workspace, **settings):
    return Job("evaluate", EvaluateConfig.parse({"texts": "unused", "workspace": workspace} | settings))


def record_score(workspace, accuracy, **settings):
    rows = [{"dataset": "d", "accuracy": accuracy}]
    return job_in(workspace, **settings).run(lambda job, _: job.publish(LM_SCORES, rows)).run_id


def column(workspace, query):
    return spanwise.sql(query, workspace=workspace).column(0).to_pylist()


def test_a_table_with_no_rows_is_empty_and_every_file_states_its_version(workspace):
    assert spanwise.sql("from lm_scores", workspace=workspace).column_names == LM_SCORES.schema.names
    assert column(workspace, "select count(*) from latest_predictions") == [0]
    record_score(workspace, 0.5)
    files = list(workspace.glob("results/*/*.parquet"))
    assert {file.parent.name for file in files} == {table.name for table in [RUN_RECORDS, *all_tables()]}
    assert {pq.read_schema(file).metadata[b"spanwise.format_version"] for file in files} == {b"1"}


def test_a_later_file_with_one_more_column_gives_null_in_the_old_rows(workspace):
    run_id = record_score(workspace, 0.5)
    later = pa.table({"run_id": [run_id], "accuracy": [0.75], "novelty": [7]})
    pq.write_table(later, workspace / "results/lm_scores/20990101-000000-abcdef.00001.parquet")
    assert column(workspace, "select novelty from lm_scores order by accuracy") == [None, 7]


def test_a_newer_table_format_is_refused_by_name(workspace):
    record_score(workspace, 0.5)
    pq.write_table(pa.table({"run_id": ["x"]}), workspace / "results/traces/0-schema-v2-abc.parquet")
    with pytest.raises(spanwise.InputError, match="traces table format version 2"):
        spanwise.sql("select 1", workspace=workspace)


def test_an_undefined_score_is_null(workspace):
    record_score(workspace, float("nan"))
    assert column(workspace, "select accuracy from lm_scores") == [None]


@pytest.mark.parametrize("read_only", [True, False])
def test_rows_show_when_a_run_ends_also_to_a_client_that_was_already_open(workspace, read_only):
    record_score(workspace, 0.25)
    with duckdb.connect(workspace / "results.duckdb", read_only=read_only) as client:

        def workflow(job, _):
            job.publish(LM_SCORES, [{"accuracy": 0.5}])
            assert client.sql("select accuracy from lm_scores").fetchall() == [(0.25,)]
            assert column(workspace, "select status from runs order by started_at") == ["finished", "running"]
            wait_until(
                lambda: sorted(run.info.status for run in tracked_runs(workspace)) == ["FINISHED", "RUNNING"], 60
            )

        job_in(workspace).run(workflow)
        assert client.sql("select accuracy from lm_scores order by 1").fetchall() == [(0.25,), (0.5,)]
        assert (
            client.sql("select tags['storage_version'] from duckdb_databases() where path is not null")
            .fetchall()[0][0]
            .startswith("v1.0.0")
        )


@pytest.mark.parametrize(
    ("error", "status", "in_mlflow"),
    [(ValueError("why"), "failed", "FAILED"), (KeyboardInterrupt(), "interrupted", "KILLED")],
)
def test_a_run_that_does_not_finish_says_so_in_both_stores_and_shows_no_rows(workspace, error, status, in_mlflow):
    def workflow(job, _):
        job.publish(LM_SCORES, [{"accuracy": 0.5}])
        raise error

    with pytest.raises(type(error)):
        job_in(workspace).run(workflow)
    assert column(workspace, "select status from runs") == [status]
    assert [run.info.status for run in tracked_runs(workspace)] == [in_mlflow]
    assert column(workspace, "select count(*) from lm_scores") == [0]


def test_a_driver_elsewhere_that_falls_silent_reads_as_interrupted(workspace):
    job = job_in(workspace)
    elsewhere = records.this_environment() | {"host": "another"}
    long_ago = datetime.fromisoformat("2020-01-01")
    for run_id in ("silent", "beating"):
        records.write_record(job.workspace, run_id, "start", environment=elsewhere, recorded_at=long_ago)
    records.write_record(job.workspace, "silent", "heartbeat", recorded_at=long_ago + timedelta(hours=1))
    records.write_record(job.workspace, "beating", "heartbeat")
    assert column(workspace, "select status from runs order by run_id") == ["running", "interrupted"]


def test_latest_keeps_the_newest_run_of_each_config_wherever_it_ran(workspace):
    record_score(workspace, 0.1)
    record_score(workspace, 0.2, seed=1)
    record_score(workspace, 0.3, workers=1)
    assert column(workspace, "select accuracy from latest_lm_scores order by 1") == [0.2, 0.3]


def test_long_settings_and_awkward_names_are_logged_without_collisions(workspace):
    names = ["a@b", "a_b", "joy (mild)", "joy _mild_", "../up", "é", "x" * 400, "x" * 401, "a/b", "'; drop table runs"]

    def workflow(job, _):
        job.start("'\"<b>")
        for value, name in enumerate(names):
            job.metric("f1", name, value=value)

    job_in(workspace, text_column="x" * 7000).run(workflow)
    (run,) = tracked_runs(workspace)
    assert [run.data.metrics[tracking.metric_key("f1", name)] for name in names] == list(range(len(names)))
    assert run.data.params["text_column"].startswith("x" * 5000)
    assert json.loads(column(workspace, "select config from runs")[0])["text_column"] == "x" * 7000


def test_losing_either_database_loses_nothing(workspace):
    first = record_score(workspace, 0.5)
    (workspace / "mlflow.db").unlink()
    (workspace / "results.duckdb").unlink()
    record_score(workspace, 0.75)
    with duckdb.connect(workspace / "results.duckdb", read_only=True) as client:
        linked = dict(client.sql("select run_id, mlflow_run_id from runs").fetchall())
    assert {run.data.tags["spanwise.run_id"]: run.info.run_id for run in tracked_runs(workspace)} == linked
    assert first in linked


def test_a_run_outlives_a_tracking_server_that_is_down_and_is_replayed(workspace, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://user:secret@127.0.0.1:1")
        record_score(workspace, 0.5)
    assert "MLflow was not updated" in caplog.text
    assert "secret" not in "".join(
        record.getMessage() for record in caplog.records if record.name.startswith("spanwise")
    )
    record_score(workspace, 0.75)
    assert [run.info.status for run in tracked_runs(workspace)] == ["FINISHED"] * 2


def test_a_start_reads_no_record_of_an_earlier_run(workspace, caplog):
    earlier = record_score(workspace, 0.5)
    for file in workspace.glob(f"results/*/{earlier}.*"):
        file.write_bytes(b"unreadable")
    record_score(workspace, 0.75)
    assert not caplog.text
    assert [run.info.status for run in tracked_runs(workspace)] == ["FINISHED"] * 2


def test_gathered_records_follow_the_files(workspace):
    here = Workspace.at(workspace)
    for number in range(150):
        records.write_record(here, f"run{number}", "start", name="first")
        records.write_record(here, f"run{number}", "end", status="finished")
    assert column(workspace, "select count(*) from runs") == [150]
    records.write_record(here, "run0", "start", name="other")
    for file in records.record_files(here, "run1"):
        file.remove()
    counts = "select count(*) from runs group by name order by name"
    assert column(workspace, counts) == [148, 1]
    (gathered,) = workspace.glob(".*.parquet")
    gathered.write_bytes(b"unreadable")
    assert column(workspace, counts) == [148, 1]


def test_a_tracker_that_is_killed_is_replaced(workspace):
    def workflow(job, _):
        job.start()
        tracker.start().kill()

    job_in(workspace).run(workflow)
    record_score(workspace, 0.5)
    assert [run.info.status for run in tracked_runs(workspace)] == ["FINISHED"] * 2


@pytest.mark.slow
def test_eight_processes_on_an_empty_workspace(tmp_path):
    program = (
        "import sys; from spanwise.workflows.engine.job import Job, WorkflowConfig\n"
        "Job('index', WorkflowConfig(workspace=sys.argv[1])).run(lambda job, _: job.start())"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", program, tmp_path / "new"], env=environment()) for _ in range(8)
    ]
    assert [process.wait() for process in processes] == [0] * 8
    assert column(tmp_path / "new", "select status from runs") == ["finished"] * 8
    runs = tracked_runs(tmp_path / "new")
    assert [run.info.status for run in runs] == ["FINISHED"] * 8
    assert len({run.info.experiment_id for run in runs}) == 1
