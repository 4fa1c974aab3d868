"""Waiting for nodes: saying what for, and giving up only when they cannot come."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from spanwise.storage.errors import SpanwiseError
from spanwise.workflows.engine import autoscaler
from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.reservations import Reservation

# How long a lost node may take to be noticed, or to be replaced by hand.
GRACE_SECONDS = 120
_REMINDER_SECONDS = 60

log = logging.getLogger(__name__)


class NodeWatch:
    """Watches over work that needs room for `workers` workers at once. Ray itself would wait for ever."""

    def __init__(self, cluster: Cluster, reservation: Reservation, workers: int = 1) -> None:
        self._cluster = cluster
        self._reservation = reservation
        self._workers = workers
        self._hopeful_at = time.monotonic()
        self._said = ""
        self._said_at = 0.0

    def wait(self, references: Iterable[Any], seconds: float = 2) -> list[Any]:
        """Return a reference whose result is ready, as a list. After `seconds` with none, `check` and return none."""
        import ray

        listed = list(references)
        if not listed:
            time.sleep(seconds)
        elif ready := ray.wait(listed, timeout=seconds)[0]:
            self._hopeful_at = time.monotonic()
            return list(ready)
        self.check()
        return []

    def wait_for_room(self) -> None:
        """Wait until the nodes that are up can hold the workers."""
        while self._cluster.fitting(self._reservation) < self._workers:
            self.wait([], 1)

    def check(self) -> None:
        """Say which nodes are awaited. Fail if there has been no room, and no prospect of any, for two minutes."""
        needed = self._reservation.describe(self._workers)
        launches = autoscaler.describe_launches() if autoscaler.is_autoscaling() else ""
        if self._cluster.fitting(self._reservation) >= self._workers:
            self._hopeful_at = time.monotonic()
            self._say(launches and f"More nodes are asked for: {launches}.")
        elif launches or self._cluster.could_fit(self._reservation, self._workers):
            self._hopeful_at = time.monotonic()
            self._say(f"Waiting for nodes with {needed}: {launches or 'the autoscaler has been asked'}.")
        elif time.monotonic() - self._hopeful_at < GRACE_SECONDS:
            self._say(f"Waiting for nodes with {needed}: those that had them are lost.")
        else:
            raise SpanwiseError(
                f"the cluster has lost the nodes that {needed} need.\n"
                "Run again when they are back: finished units are kept."
            )

    def _say(self, message: str) -> None:
        if message and (message != self._said or time.monotonic() - self._said_at > _REMINDER_SECONDS):
            log.info("%s", message)
            self._said = message
            self._said_at = time.monotonic()
