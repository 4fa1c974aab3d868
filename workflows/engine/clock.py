"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Timing:
    stage: str
    seconds: float = 0
    units: int = 0
    reused: int = 0


class Clock:
    """Charges each moment to exactly one stage, so the stages add up to the run."""

    def __init__(self, stage: str) -> None:
        self._timings = {stage: Timing(stage)}
        self._current = self._timings[stage]
        self._since = time.perf_counter()

    def switch(self, stage: str) -> Timing:
        """Charge the time from now on to `stage`, and return its timing."""
        now = time.perf_counter()
        self._current.seconds += now - self._since
        self._current = self._timings.setdefault(stage, Timing(stage))
        self._since = now
        return self._current

    def charge(self, stage: str) -> None:
        """Charge the time since the last switch or charge to `stage`, in place of the current one."""
        current = self._current.stage
        self._current = self._timings.setdefault(stage, Timing(stage))
        self.switch(current)

    @contextmanager
    def stage(self, stage: str) -> Iterator[Timing]:
        """Charge the block's time to `stage`, and yield its timing."""
        outer = self._current.stage
        try:
            yield self.switch(stage)
        finally:
            self.switch(outer)

    def read(self) -> list[Timing]:
        """Return each stage's timing so far."""
        self.switch(self._current.stage)
        return list(self._timings.values())
