"""Deciding where each stage of a job runs. Ray is started or joined only when a stage needs it."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.workflows.engine.clock import Clock
from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.connecting import connect
from spanwise.workflows.engine.executors import Call, Executor, InProcess, RayActors, RayTasks
from spanwise.workflows.engine.needs import Needs, reserve
from spanwise.workflows.engine.reservations import Reservation

IN_PROCESS_VARIABLE = "SPANWISE_IN_PROCESS_SECONDS"
# Starting Ray and its workers takes about ten seconds, which two cores win back on twenty seconds of work.
_IN_PROCESS_SECONDS = 20
_WARMED_WORKERS = 8


class Scheduler:
    """`resources` keeps the connection to Ray. The time to make it is charged to the `clock`'s start-up."""

    def __init__(self, address: str | None, workers: int | None, clock: Clock, resources: ExitStack) -> None:
        self.preparations: list[Callable[[], object]] = []
        self._address = address
        self._workers = workers
        self._clock = clock
        self._resources = resources
        self._cluster: Cluster | None = None

    def cluster(self) -> Cluster:
        """Return the cluster, which is connected on first use."""
        if self._cluster is None:
            with self._clock.stage("startup"):
                cluster = self._resources.enter_context(connect(self._address))
                workers = min(self._workers or _WARMED_WORKERS, _WARMED_WORKERS, cluster.fitting(Reservation()))
                calls = deque(Call(number, partial(_prepare, self.preparations)) for number in range(workers))
                list(RayTasks(cluster, Reservation()).run(calls, workers))
                self._cluster = cluster
        return self._cluster

    def executor(self, needs: Needs, calls: int, seconds: float = math.inf) -> Executor:
        """Return the executor for so many calls, which take `seconds` on one CPU. Infinity stands for unknown."""
        if self._runs_in_process(needs, seconds):
            with self._clock.stage("startup"):
                _prepare(self.preparations)
            # Only units that state their time are known to be safe in threads.
            return InProcess(1 if math.isinf(seconds) else self._workers or pa.cpu_count())
        cluster = self.cluster()
        reservation = reserve(cluster, needs, min(calls, self._workers or calls), asked=self._workers or 1)
        return (RayActors if reservation.gpus or needs.actors else RayTasks)(cluster, reservation, self._workers)

    def _runs_in_process(self, needs: Needs, seconds: float) -> bool:
        connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if connected or self._address or os.environ.get("RAY_ADDRESS"):
            return False
        if seconds > in_process_limit() or needs.gpus or (self._workers or 1) > pa.cpu_count():
            return False
        return math.isfinite(seconds) or not _has_gpu()  # Only Ray shares GPUs out, or hides them.


def in_process_limit() -> float:
    """Return the most CPU seconds that a stage may take without Ray."""
    setting = os.environ.get(IN_PROCESS_VARIABLE, _IN_PROCESS_SECONDS)
    try:
        return float(setting)
    except ValueError:
        raise InputError(f"{IN_PROCESS_VARIABLE} is {setting!r}.\nSet it to a number, or to inf.") from None


def _has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _prepare(preparations: Sequence[Callable[[], object]]) -> None:
    for preparation in preparations:
        preparation()
