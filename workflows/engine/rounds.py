"""Units whose work is spread over the workers in rounds, with no barrier between one unit and another."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar, cast

from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import Attempt, Output, UnitStore
from spanwise.tasks.rounds import Rounds
from spanwise.workflows.engine.executors import Call
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.engine.units import Unit, find_stored, run_unit

Summary = TypeVar("Summary")
# Rounds that end in the rest of a unit's work: what is left to do to its attempt.
Preparation = Rounds[Callable[[Attempt], Any]]

_ROUNDS_AT_MOST = 1 << 20


def compute_in_rounds(
    job: Job,
    stage: str,
    units: Sequence[Unit[Summary]],
    prepared: Mapping[UnitKey, Preparation],
    needs: Needs,
    width: int,
) -> list[Output[Summary]]:
    """Like `Job.compute`, but a unit whose key is in `prepared` is computed by those rounds, in place of its work.

    width: the most calls in a round. A lost worker costs one call, and a stopped run the units that had not ended.
    """
    store = job.workspace.units(stage)
    with job.clock.stage(stage):
        outputs, missing = find_stored(units, store)
    job.announce(stage, len(missing), len(outputs))
    if missing:
        executor = job.scheduler.executor(needs, width * len(missing))
        queue = deque[Call]()
        running = {unit.key: _Running(_rounds(job, store, unit, prepared.get(unit.key)), queue) for unit in missing}
        for key, each in running.items():
            each.begin_round(key, None)
        ended = executor.run(queue, _ROUNDS_AT_MOST * width * len(missing))
        with job.clock.stage(stage), progress(stage, len(units), len(outputs)) as advance, closing(ended):
            for call, result in ended:
                key, number = cast(tuple[UnitKey, int], call.tag)
                if output := running[key].receive(key, number, result):
                    outputs[key] = output
                    advance()
    return [outputs[unit.key].typed(unit.summary_type) for unit in units]


def _rounds(job: Job, store: UnitStore, unit: Unit[Any], preparation: Preparation | None) -> Rounds[Output]:
    work = (yield from preparation) if preparation else unit.work
    (output,) = yield [partial(run_unit, Unit(unit.key, work), store, job.workspace)]
    return cast(Output, output)


class _Running:
    """One unit's rounds, and the results of the one that is under way."""

    def __init__(self, rounds: Rounds[Output], queue: deque[Call]) -> None:
        self._rounds = rounds
        self._queue = queue
        self._results: dict[int, Any] = {}
        self._calls = 0

    def begin_round(self, key: str, results: Any) -> Output | None:
        """Queue the calls that follow from the last round's `results`, or return the output if none do."""
        self._results = {}
        try:
            calls = self._rounds.send(results)
        except StopIteration as end:
            return cast(Output, end.value)
        self._calls = len(calls)
        self._queue.extend(Call((key, number), call) for number, call in enumerate(calls))
        return None

    def receive(self, key: str, number: int, result: Any) -> Output | None:
        """Take one call's result, and return the unit's output if that was the last."""
        self._results[number] = result
        if len(self._results) < self._calls:
            return None
        return self.begin_round(key, [self._results[each] for each in range(self._calls)])
