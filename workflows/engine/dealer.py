"""The state of a sweep: which trainings wait, which lane has which, and how far each has come.

One actor holds it, so that lanes can come and go while the sweep runs.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from spanwise.storage.errors import SpanwiseError
from spanwise.tasks.rows import Row
from spanwise.workflows.engine.cluster import RETRIES

# One that has been lost so often may be what kills its lane, so it takes no others with it again.
_LOSSES_BEFORE_ALONE = 2


@dataclass(frozen=True)
class SweepStatus:
    waiting: int
    lanes_at_work: frozenset[int]
    steps_done: int
    failures: dict[int, SpanwiseError]


class Dealer:
    """Trainings and lanes are known by their numbers. The costliest training goes first, so that lanes end together."""

    def __init__(self, costs: Sequence[float], groups: Sequence[Hashable] = ()) -> None:
        """groups: each training's. Those of one group may run side by side in a lane, unless it is None."""
        self._costs = costs
        self._groups = dict(enumerate(groups))
        self._waiting = sorted(range(len(costs)), key=lambda training: -costs[training])
        self._lanes = len(costs)
        self._held: dict[int, list[int]] = {}
        self._steps: dict[int, int] = {}
        self._curves: dict[int, list[Row]] = {}
        self._times_lost = Counter[int]()
        self._failures: dict[int, SpanwiseError] = {}
        self._closed: set[int] = set()

    def expect(self, lanes: int) -> None:
        """Note how many lanes there will be, so that none takes the others' share."""
        self._lanes = max(1, lanes)

    def take(self, lane: int, beside: Sequence[int] = ()) -> int | None:
        """Return the lane's next training, or None if it gets none. Those that it had are over, but for `beside`."""
        if lane in self._closed:
            return None
        self._held[lane] = list(beside)
        training = next((each for each in self._waiting if not beside or self._may_join(each, beside)), None)
        if training is not None:
            self._waiting.remove(training)
            self._held[lane].append(training)
        return training

    def report(self, training: int, steps: int, curves: Sequence[Row] = ()) -> None:
        """Note how many steps a training has done, and its curves if they have grown."""
        self._steps[training] = steps
        if curves:
            self._curves[training] = list(curves)

    def new_curves(self) -> dict[int, list[Row]]:
        """Return the whole curves of the trainings that have added to theirs since the last call."""
        curves = self._curves
        self._curves = {}
        return curves

    def give_up(self, training: int, error: SpanwiseError) -> None:
        """Note that a training has failed, so that it is not tried again in this run."""
        self._failures.setdefault(training, error)

    def close(self, lane: int, error: str) -> bool:
        """End a lane that has failed, and return whether it had trainings. Those are next, or else are given up."""
        self._closed.add(lane)
        held = self._held.pop(lane, [])
        for training in reversed(held):
            self._times_lost[training] += 1
            if self._times_lost[training] > RETRIES:
                remedy = "If memory ran out, lower --workers. Run again to go on from its last checkpoint."
                self.give_up(training, SpanwiseError(f"training failed {RETRIES + 1} times: {error}\n{remedy}"))
            if self._times_lost[training] >= _LOSSES_BEFORE_ALONE:
                self._groups.pop(training, None)
            if training not in self._failures:
                self._waiting.insert(0, training)
        return bool(held)

    def status(self) -> SweepStatus:
        """Return how the sweep stands."""
        at_work = frozenset(lane for lane, held in self._held.items() if held)
        return SweepStatus(len(self._waiting), at_work, sum(self._steps.values()), self._failures)

    def _may_join(self, training: int, beside: Sequence[int]) -> bool:
        """It may if it is of their group, and brings their lane nearer to an even share of the work that is left."""
        group = self._groups.get(training)
        if group is None or group != self._groups.get(beside[0]):
            return False
        left = sum(self._costs[each] for trainings in (self._waiting, *self._held.values()) for each in trainings)
        return sum(self._costs[each] for each in beside) + self._costs[training] / 2 <= left / self._lanes
