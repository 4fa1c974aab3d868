"""The contract that every executor keeps, and what only Ray's do."""

import os
import threading
import time
from collections import deque
from functools import partial

import psutil
import pytest

from spanwise import InputError, SpanwiseError
from spanwise.workflows.engine.cluster import RETRIES
from spanwise.workflows.engine.executors import Call, InProcess, RayActors, RayTasks, results_in_order
from spanwise.workflows.engine.needs import Needs, reserve
from spanwise.workflows.engine.reservations import Reservation
from tests.support.processes import wait_until

ON_RAY = {"tasks": RayTasks, "actors": RayActors}


@pytest.fixture(params=["thread", "threads", *ON_RAY])
def executor(request, cluster):
    """Makes an executor of each kind, with so many workers."""
    if request.param in ON_RAY:
        return lambda workers=None: ON_RAY[request.param](cluster, Reservation(), workers)
    return lambda workers=2: InProcess(1 if request.param == "thread" else workers)


def failing(log, times, fail):
    """Return a function that calls `fail` on its first `times` attempts, and else returns the number of attempts."""

    def work():
        with log.open("a") as file:
            file.write("x")
        if len(log.read_text()) <= times:
            fail()
        return len(log.read_text())

    return work


def raising(error):
    def fail():
        raise error

    return fail


def overlapping(executor, count):
    """Return whether any two of so many calls ran at the same time."""

    def work():
        start = time.time()
        time.sleep(0.2)
        return start, time.time()

    spans = sorted(results_in_order(executor, "test", [work] * count))
    return any(spans[number][1] > spans[number + 1][0] for number in range(count - 1))


def test_calls_that_are_added_meanwhile_run_too_and_a_storage_error_is_retried(executor, tmp_path):
    queue = deque([Call("first", failing(tmp_path / "log", 1, raising(OSError("the store is away"))))])
    results = {}
    for call, result in executor().run(queue, 6):
        results[call.tag] = result
        if call.tag == "first":
            queue.extend(Call(number, partial(pow, number, 2)) for number in range(5))
    assert results == {"first": 2, 0: 0, 1: 1, 2: 4, 3: 9, 4: 16}


@pytest.mark.parametrize(
    ("error", "message", "attempts"),
    [
        (InputError("line 3 is wrong"), "^line 3 is wrong$", 1),
        (ZeroDivisionError("a bug"), "a bug", 1),
        (OSError("the disk is full"), "^the disk is full$", RETRIES + 1),
    ],
)
def test_a_lasting_error_is_raised_as_itself_and_no_more_is_begun(executor, tmp_path, error, message, attempts):
    calls = [failing(tmp_path / "log", 99, raising(error)), (tmp_path / "later").touch]
    with pytest.raises(type(error), match=message):
        results_in_order(executor(1), "test", calls)
    assert len((tmp_path / "log").read_text()) == attempts
    assert not (tmp_path / "later").exists()


def test_one_worker_runs_one_call_at_a_time(executor):
    assert not overlapping(executor(1), 3)


def test_threads_run_side_by_side():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(results_in_order(InProcess(2), "test", [meeting.wait] * 2)) == [0, 1]


@pytest.mark.parametrize("kind", ON_RAY.values())
def test_a_lost_worker_is_replaced_but_not_for_ever(kind, cluster, tmp_path):
    on_ray = kind(cluster, Reservation())
    assert results_in_order(on_ray, "test", [failing(tmp_path / "once", 1, partial(os._exit, 1))]) == [2]
    with pytest.raises(SpanwiseError, match="lost its worker"):
        results_in_order(on_ray, "test", [failing(tmp_path / "always", 99, partial(os._exit, 1))])
    assert len((tmp_path / "always").read_text()) == RETRIES + 1


def test_a_failure_ends_the_other_calls_and_the_driver_cancels_none_itself(cluster, tmp_path, monkeypatch):
    def endless():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    def fail():
        raise InputError(wait_until(lambda: list(tmp_path.iterdir()))[0].name)

    monkeypatch.setattr("ray.cancel", None)  # In this process alone, which it would abort now and then.
    with pytest.raises(InputError) as failure:
        results_in_order(RayTasks(cluster, Reservation()), "test", [endless, fail])
    wait_until(lambda: not psutil.pid_exists(int(str(failure.value))), 60)


def test_a_worker_has_one_thread_and_no_gpu(cluster):
    def look():
        import pyarrow

        return pyarrow.cpu_count(), os.environ["CUDA_VISIBLE_DEVICES"]

    assert results_in_order(RayTasks(cluster, Reservation()), "test", [look]) == [(1, "")]


@pytest.mark.parametrize("share", [0.6, 100])
def test_tasks_that_need_most_of_a_nodes_memory_or_more_run_in_turn(cluster, share):
    reservation = reserve(cluster, Needs(memory=int(share * cluster.capacity("memory"))), 3)
    assert cluster.fitting(reservation) == 1
    assert not overlapping(RayTasks(cluster, reservation), 3)


def test_memory_never_keeps_apart_the_workers_of_one_training(cluster):
    cpus = int(cluster.capacity("CPU"))
    assert cluster.fitting(reserve(cluster, Needs(memory=1 << 50), cpus, together=cpus)) == cpus


def test_a_request_that_can_never_be_met_fails_at_once(cluster):
    cpus = int(cluster.capacity("CPU"))
    gpus = int(cluster.capacity("GPU"))
    with pytest.raises(InputError, match=f"asks for {cpus + 2} CPUs.*has {cpus} CPUs"):
        cluster.require(Reservation(), cpus + 2)
    with pytest.raises(InputError, match=f"{gpus + 1} GPUs.*has.*{gpus} GPUs"):
        cluster.require(Reservation(gpus=gpus + 1))
    assert reserve(cluster, Needs(), 1, asked=cpus) == Reservation()


def test_workers_are_counted_node_by_node_and_device_by_device():
    nodes = [{"CPU": 8, "GPU": 1, "memory": 10}, {"CPU": 8, "GPU": 1, "memory": 5}, {"CPU": 0, "memory": 99}]
    sizes = [(5, 0), (4, 0), (1, 0.6), (1, 0.1), (1, 2), (1, 0, 3)]
    assert [Reservation(*size).fitting_on(nodes) for size in sizes] == [2, 4, 2, 16, 0, 4]
