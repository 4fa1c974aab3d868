import os
import time
from functools import partial

import psutil
import pytest

import spanwise
from spanwise import InputError, SpanwiseError
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.engine.cluster import RETRIES
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from tests.support.processes import wait_until

pytestmark = pytest.mark.usefixtures("cluster")


def compute(workspace, works, gpus=0, actors=False, **settings):
    units = [Unit(str(key), work) for key, work in enumerate(works)]
    outputs = []
    job = Job("test", WorkflowConfig(workspace=str(workspace), **settings))
    job.run(lambda *_: outputs.extend(job.compute("stage", units, gpus=gpus, actors=actors)))
    return outputs


def failing(log, times, fail):
    """Return a unit's work that calls `fail` on its first `times` attempts."""

    def work(attempt):
        attempt.write("data", b"content")
        with log.open("a") as file:
            file.write("x")
        if len(log.read_text()) <= times:
            fail()
        return {"attempts": len(log.read_text())}

    return work


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    "fail", [raising(OSError("the store is away")), partial(os._exit, 1)], ids=["storage", "worker"]
)
@pytest.mark.parametrize("actors", [False, True], ids=["tasks", "actors"])
def test_a_passing_fault_is_retried(workspace, tmp_path, fail, actors):
    (output,) = compute(workspace, [failing(tmp_path / "log", 1, fail)], actors=actors)
    assert (output.summary, output.local("data").read_bytes()) == ({"attempts": 2}, b"content")


@pytest.mark.parametrize(
    ("fail", "error", "message", "attempts"),
    [
        (raising(InputError("line 3 is wrong")), InputError, "^line 3 is wrong$", 1),
        (raising(ZeroDivisionError("a bug")), ZeroDivisionError, "a bug", 1),
        (raising(OSError("the disk is full")), OSError, "^the disk is full$", RETRIES + 1),
        (partial(os._exit, 1), SpanwiseError, "lost its worker", RETRIES + 1),
    ],
)
def test_a_lasting_fault_ends_the_run_with_one_message(workspace, tmp_path, fail, error, message, attempts):
    with pytest.raises(error, match=message):
        compute(workspace, [failing(tmp_path / "log", 99, fail)])
    assert len((tmp_path / "log").read_text()) == attempts
    assert not list(workspace.glob("units/stage/*/commit.json"))
    assert spanwise.runs(workspace=workspace)["status"].to_pylist() == ["failed"]


@pytest.mark.parametrize("supervising", [False, True], ids=["units", "trainings"])
def test_a_failure_ends_the_other_calls_and_the_driver_cancels_none_itself(cluster, tmp_path, monkeypatch, supervising):
    def endless():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    def fail():
        raise InputError(wait_until(lambda: list(tmp_path.iterdir()))[0].name)

    monkeypatch.setattr("ray.cancel", None)  # In this process alone, which it would abort now and then.
    with pytest.raises(InputError) as failure:
        list(cluster.map([endless, fail], supervising=supervising))
    wait_until(lambda: not psutil.pid_exists(int(str(failure.value))), 60)


def test_a_request_that_can_never_be_met_fails_at_once(workspace, cluster):
    cpus = int(cluster.capacity("CPU"))
    gpus = int(cluster.capacity("GPU"))
    with pytest.raises(InputError, match=f"asks for {cpus + 2} CPUs.*has {cpus} CPUs"):
        compute(workspace, [lambda _: {}], workers=cpus + 2)
    with pytest.raises(InputError, match=f"{gpus + 1} GPUs.*has.*{gpus} GPUs"):
        compute(workspace, [lambda _: {}], gpus=gpus + 1)
    assert len(compute(workspace, [lambda _: {}] * 5, workers=cpus)) == 5


def test_workers_limits_the_units_in_flight_and_each_has_one_thread_and_no_gpu(workspace):
    def work(_):
        import pyarrow

        start = time.time()
        time.sleep(0.1)
        return {
            "start": start,
            "end": time.time(),
            "threads": pyarrow.cpu_count(),
            "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        }

    done = [output.summary for output in compute(workspace, [work] * 4, workers=1)]
    assert all(done[number]["end"] <= done[number + 1]["start"] for number in range(3))
    assert {(summary["threads"], summary["gpus"]) for summary in done} == {(1, "")}
