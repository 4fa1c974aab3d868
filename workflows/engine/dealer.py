"""The state of a sweep: which trainings wait, which lane has which, and how far each has come.

One actor holds it, so that lanes can come and go while the sweep runs.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from spanwise.storage.errors import SpanwiseError
from spanwise.workflows.engine.cluster import RETRIES


@dataclass(frozen=True)
class SweepStatus:
    waiting: int
    lanes_at_work: frozenset[int]
    steps_done: int
    failures: dict[int, SpanwiseError]


class Dealer:
    """Trainings and lanes are known by their numbers. The costliest training goes first, so that lanes end together."""

    def __init__(self, costs: Sequence[float]) -> None:
        self._waiting = deque(sorted(range(len(costs)), key=lambda training: -costs[training]))
        self._held: dict[int, int] = {}
        self._steps: dict[int, int] = {}
        self._losses = Counter[int]()
        self._failures: dict[int, SpanwiseError] = {}
        self._closed: set[int] = set()

    def take(self, lane: int) -> int | None:
        """Return the lane's next training, or None if none waits. The one that it had is over."""
        self._held.pop(lane, None)
        if self._waiting and lane not in self._closed:
            self._held[lane] = self._waiting.popleft()
        return self._held.get(lane)

    def report(self, training: int, steps: int) -> None:
        """Note how many steps a training has done."""
        self._steps[training] = steps

    def give_up(self, training: int, error: SpanwiseError) -> None:
        """Note that a training has failed, so that it is not tried again in this run."""
        self._failures.setdefault(training, error)

    def close(self, lane: int, error: str) -> bool:
        """End a lane that has failed, and return whether it had a training. That one is next, or else is given up."""
        self._closed.add(lane)
        training = self._held.pop(lane, None)
        if training is None:
            return False
        self._losses[training] += 1
        if self._losses[training] > RETRIES:
            remedy = "If memory ran out, lower --workers. Run again to go on from its last checkpoint."
            self.give_up(training, SpanwiseError(f"training failed {RETRIES + 1} times: {error}\n{remedy}"))
        if training not in self._failures:
            self._waiting.appendleft(training)
        return True

    def status(self) -> SweepStatus:
        """Return how the sweep stands."""
        return SweepStatus(len(self._waiting), frozenset(self._held), sum(self._steps.values()), self._failures)
