"""Trials' curves on their way to MLflow while the trials run."""

from contextlib import AbstractContextManager

from spanwise.storage.results import tracker
from spanwise.tasks.rows import Row
from spanwise.workflows.engine.background import repeating
from spanwise.workflows.engine.job import Job

_SECONDS_BETWEEN = 5


class LiveCurves:
    """A thread sends the newest state of each trial, so a slow MLflow holds up no training and no backlog grows."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._unsent: dict[str, Row] = {}
        self._has_failed = False

    def show(self, trial: str, settings: Row, curves: list[Row], *, finished: bool) -> None:
        """Note a trial's curves so far."""
        status = "finished" if finished else "running"
        self._unsent[trial] = {"trial": trial, "status": status, "settings": settings, "curves": curves}

    def sending(self) -> AbstractContextManager[None]:
        """Send for the length of the block. What is left is logged with the run's end."""
        return repeating(self._send, _SECONDS_BETWEEN)

    def _send(self) -> None:
        trials = [self._unsent.pop(name) for name in list(self._unsent)]
        if trials and not self._has_failed:
            tracker.send(self._job.workspace, self._job.run_id, live=trials)
            self._has_failed = not tracker.wait()  # One warning is enough.
