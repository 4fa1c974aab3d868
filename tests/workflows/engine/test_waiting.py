"""What a run says while its work has no room, and when it gives up."""

import logging

import pytest

from spanwise import SpanwiseError
from spanwise.workflows.engine import autoscaler, waiting
from spanwise.workflows.engine.reservations import Reservation


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, waiting.__name__)
    return lambda: [record.getMessage() for record in caplog.records if record.name == waiting.__name__]


@pytest.mark.parametrize(("workers", "opening"), [(1, "More nodes are asked for"), (9999, "Waiting for nodes with")])
def test_nodes_that_are_starting_are_named_once_and_awaited(cluster, monkeypatch, said, workers, opening):
    monkeypatch.setattr(autoscaler, "is_autoscaling", lambda: True)
    monkeypatch.setattr(autoscaler, "describe_launches", lambda: "2 of type cpu starting")
    monkeypatch.setattr(waiting, "GRACE_SECONDS", 0)
    watch = waiting.NodeWatch(cluster, Reservation(), workers)
    watch.check()
    watch.check()
    (message,) = said()
    assert message.startswith(opening)
    assert message.endswith(": 2 of type cpu starting.")


def test_lost_nodes_are_awaited_for_a_while_and_then_the_run_fails(cluster, monkeypatch, said):
    watch = waiting.NodeWatch(cluster, Reservation(), 9999)
    watch.check()
    assert said() == ["Waiting for nodes with 9999 CPUs and 0 GPUs: those that had them are lost."]
    monkeypatch.setattr(waiting, "GRACE_SECONDS", 0)
    with pytest.raises(SpanwiseError, match="has lost the nodes that 9999 CPUs and 0 GPUs need"):
        watch.check()
