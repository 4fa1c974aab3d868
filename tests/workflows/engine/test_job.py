"""A job's units: where they run, and in what order those of a chain do."""

import math
import os
import threading
import time
from contextlib import nullcontext
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanwise
from spanwise import InputError, SpanwiseError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.results import records
from spanwise.storage.workspace.commits import UnitStore
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.engine.chains import Chain, Stage, compute_chains
from spanwise.workflows.engine.cluster import RETRIES
from spanwise.workflows.engine.dealer import Dealer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.scheduler import Scheduler
from spanwise.workflows.engine.units import Unit


def run_job(workspace, workflow, **settings):
    results = []
    Job("test", WorkflowConfig(workspace=str(workspace), **settings)).run(lambda job, _: results.append(workflow(job)))
    return results[0]


class RayWasWanted(Exception):
    pass


@pytest.mark.parametrize(
    ("seconds", "options", "settings", "variables", "here"),
    [
        ([9, 9], {}, {}, {}, True),
        ([9, 9, 9], {}, {}, {}, False),
        ([math.inf], {}, {}, {}, False),
        ([1], {"gpus": 1}, {}, {}, False),
        ([1], {}, {"address": "local"}, {}, False),
        ([1], {}, {"workers": 10_000}, {}, False),
        ([1], {}, {}, {"RAY_ADDRESS": "auto"}, False),
        ([1], {}, {}, {"SPANWISE_IN_PROCESS_SECONDS": "0"}, False),
        ([99], {}, {}, {"SPANWISE_IN_PROCESS_SECONDS": "inf"}, True),
    ],
)
def test_only_small_work_without_an_address_stays_in_this_process(
    workspace, monkeypatch, seconds, options, settings, variables, here
):
    def refuse(_):
        raise RayWasWanted

    monkeypatch.setattr(Scheduler, "cluster", refuse)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    units = [Unit(str(key), lambda _: {"pid": os.getpid()}, each) for key, each in enumerate(seconds)]
    compute = partial(run_job, workspace, lambda job: job.compute("stage", units, **options), **settings)
    if here:
        assert {output.summary["pid"] for output in compute()} == {os.getpid()}
    else:
        with pytest.raises(RayWasWanted):
            compute()


def test_a_unit_that_fails_leaves_nothing_and_fails_the_run(workspace):
    def work(attempt):
        attempt.write("data", b"content")
        raise InputError("line 3 is wrong")

    with pytest.raises(InputError, match="line 3"):
        run_job(workspace, lambda job: job.compute("stage", [Unit("0", work, 1)]))
    assert not list(workspace.glob("units/stage/*/*"))
    assert spanwise.runs(workspace=workspace)["status"].to_pylist() == ["failed"]


@pytest.mark.usefixtures("in_process")
@settings(max_examples=8)
@given(st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=3), min_size=1, max_size=8), st.integers(1, 4))
def test_chains_compute_each_unit_once_and_hold_few_of_their_first_outputs(tmp_path_factory, inputs, window):
    folder = tmp_path_factory.getbasetemp() / "chains"
    stores = [UnitStore(Location.parse(tmp_path_factory.mktemp(name))) for name in ("squares", "sums")]
    computed = []
    held = [0]

    def square(number, _):
        computed.append(number)
        return {"value": number**2}

    def add(outputs, _):
        held.append(len(stores[0].stored_keys()))
        assert all(stores[0].valid_output(output.key) for output in outputs)
        return {"value": sum(output.summary["value"] for output in outputs)}

    def then(key, outputs):
        return [Unit(f"{key}-{copy}", partial(add, outputs)) for copy in range(2)]

    chains = [
        Chain([Unit(str(number), partial(square, number)) for number in numbers], partial(then, key))
        for key, numbers in enumerate(inputs)
    ]
    stages = Stage("squares", stores[0]), Stage("sums", stores[1])

    def twice(job):
        return [compute_chains(job, chains, *stages, Needs(), window) for _ in range(2)]

    for outputs in run_job(folder, twice):
        assert [[each.summary["value"] for each in pair] for pair in outputs] == [
            [sum(number**2 for number in numbers)] * 2 for numbers in inputs
        ]
    assert sorted(computed) == sorted({number for numbers in inputs for number in numbers})
    shared = sum(sum(number in numbers for numbers in inputs) > 1 for number in range(12))
    assert max(held) <= window + 2 + shared
    assert not stores[0].stored_keys()


def test_the_costliest_training_is_dealt_first_and_a_lost_lanes_comes_next():
    dealer = Dealer([1, 2, 6, 3])
    assert [dealer.take("a"), dealer.take("b"), dealer.take("b")] == [2, 3, 1]
    assert dealer.close("a", "its node was lost")
    assert (dealer.take("a"), dealer.take("c"), dealer.take("b"), dealer.take("c")) == (None, 2, 0, None)
    assert not dealer.close("c", "it had nothing")
    assert (dealer.status().waiting, dealer.status().lanes_at_work) == (0, {"b"})


def test_a_lane_takes_only_its_share_of_its_own_group_and_what_keeps_killing_lanes_goes_alone():
    dealer = Dealer([1] * 6, ["a", "b", "a", None, "a", "a"])
    dealer.expect(2)
    assert [dealer.take(0, beside) for beside in ([], [0], [0, 2], [0, 2, 4])] == [0, 2, 4, None]
    assert [dealer.take(1, beside) for beside in ([], [1], [], [3], [])] == [1, None, 3, None, 5]
    dealer.close(0, "its node was lost")
    assert [dealer.take(2, beside) for beside in ([], [0])] == [0, 2]
    dealer.close(2, "out of memory")
    assert [dealer.take(3, beside) for beside in ([], [0])] == [0, None]


def test_a_training_that_keeps_losing_its_lane_is_given_up_alone():
    dealer = Dealer([2, 1])
    for lane in range(RETRIES + 1):
        assert dealer.take(lane) == 0
        dealer.close(lane, "out of memory")
    assert dealer.take(9) == 1
    dealer.give_up(1, SpanwiseError("the loss became nan"))
    dealer.close(9, "its peers failed")
    assert dealer.take(10) is None
    assert [str(error)[:23] for error in dealer.status().failures.values()] == [
        "training failed 4 times",
        "the loss became nan",
    ]


@pytest.mark.parametrize("fails", [False, True])
def test_a_slow_heartbeat_is_written_before_the_run_ends(workspace, monkeypatch, fails):
    beating = threading.Event()
    steps = []
    write_record = records.write_record

    def write_slowly(where, run_id, event, **columns):
        steps.append(f"writing {event}")
        if event == "heartbeat":
            beating.set()
            time.sleep(0.5)
        write_record(where, run_id, event, **columns)
        steps.append(f"wrote {event}")

    def work(job):
        job.start()
        beating.clear()
        assert beating.wait(60)
        if fails:
            raise SpanwiseError("failed")
        return {}

    monkeypatch.setattr(records, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(records, "write_record", write_slowly)
    with pytest.raises(SpanwiseError) if fails else nullcontext():
        run_job(workspace, work)
    assert steps[-3:] == ["wrote heartbeat", "writing end", "wrote end"]
