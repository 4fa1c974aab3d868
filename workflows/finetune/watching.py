"""Trials' curves on their way to MLflow while the trials run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from spanwise.storage.results import tracker
from spanwise.tasks.rows import Row
from spanwise.workflows.engine.job import Job

_SECONDS_BETWEEN = 5


class LiveCurves:
    """A thread sends the newest state of each trial, so a slow MLflow holds up no training and no backlog grows."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._unsent: dict[str, Row] = {}
        self._ended = threading.Event()

    def show(self, trial: str, settings: Row, curves: list[Row], *, finished: bool) -> None:
        """Note a trial's curves so far."""
        status = "finished" if finished else "running"
        self._unsent[trial] = {"trial": trial, "status": status, "settings": settings, "curves": curves}

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Send for the length of the block. What is left is logged with the run's end."""
        threading.Thread(target=self._send, name="spanwise-curves", daemon=True).start()
        try:
            yield
        finally:
            self._ended.set()

    def _send(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN):
            if trials := [self._unsent.pop(name) for name in list(self._unsent)]:
                tracker.send(self._job.workspace, self._job.run_id, live=trials)
                if not tracker.wait():  # One warning is enough.
                    return
