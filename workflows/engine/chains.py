"""Two stages without a barrier between them, where the first one's outputs are large and soon needed no more."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.workflows.engine.executors import Call
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.engine.units import Unit, find_stored, run_unit


@dataclass(frozen=True)
class Chain:
    """`then` takes the outputs of `first`, and returns the units that read them. Given none, it has the same keys."""

    first: Sequence[Unit[Any]]
    then: Callable[[Sequence[Output[Any]]], Sequence[Unit[Any]]]


@dataclass(frozen=True)
class Stage:
    name: str
    store: UnitStore


def compute_chains(
    job: Job, chains: Sequence[Chain], first: Stage, second: Stage, needs: Needs, window: int, *, keep: bool = False
) -> list[list[Output[Any]]]:
    """Return the outputs of each chain's second stage. A chain begins as soon as an earlier one has ended.

    window: about how many outputs of the first stage may be in the workspace at once.
    keep: compute all of those, and leave them there.
    """
    planned = [chain.then([]) for chain in chains]
    with job.clock.stage(second.name):
        seconds = _Outputs(second, [unit for units in planned for unit in units])
    unfinished = [chain for chain, units in zip(chains, planned, strict=True) if keep or seconds.lacking(units)]
    with job.clock.stage(first.name):
        firsts = _Outputs(first, [unit for chain in unfinished for unit in chain.first])
    for outputs in (firsts, seconds):
        job.announce(outputs.stage.name, len(outputs.missing), len(outputs.by_key))
    if total := len(firsts.missing) + len(seconds.missing):
        flow = _Flow(job, unfinished, firsts, seconds, window, keep)
        results = job.scheduler.executor(needs, total).run(flow.queue, total)
        with job.clock.stage(first.name), progress(f"{first.name}, {second.name}", total) as advance, closing(results):
            for call, output in results:
                job.clock.charge(flow.record(call, output).name)
                advance()
    if not keep:  # What a stopped run has left.
        for key in {unit.key for chain in chains for unit in chain.first}.intersection(first.store.stored_keys()):
            job.write(first.store.remove, key)
    return [[seconds.by_key[unit.key].typed(unit.summary_type) for unit in units] for units in planned]


class _Outputs:
    """What one stage has so far."""

    def __init__(self, stage: Stage, units: Sequence[Unit[Any]]) -> None:
        self.stage = stage
        self.by_key, self.missing = find_stored(units, stage.store)
        self.queued: set[str] = set()

    def lacking(self, units: Sequence[Unit[Any]]) -> list[Unit[Any]]:
        return [unit for unit in units if unit.key not in self.by_key]


@dataclass
class _Open:
    """A chain that has begun, and the keys that it waits for: of its first stage, and later of its second."""

    chain: Chain
    awaited: set[str]
    in_second_stage: bool = False


class _Flow:
    """Fills the queue as units end. Chains may share units."""

    def __init__(
        self, job: Job, chains: Sequence[Chain], firsts: _Outputs, seconds: _Outputs, window: int, keep: bool
    ) -> None:
        self.queue = deque[Call]()
        self._workspace = job.workspace
        self._waiting = deque(chains)
        self._open: list[_Open] = []
        self._firsts = firsts
        self._seconds = seconds
        self._window = window
        self._keep = keep
        self._readers = Counter(unit.key for chain in chains for unit in chain.first)
        self._advance()

    def record(self, call: Call, output: Output[Any]) -> Stage:
        """Take a unit's output, queue what can follow, and return the unit's stage."""
        outputs = self._firsts if call.tag == (self._firsts.stage.name, output.key) else self._seconds
        outputs.by_key[output.key] = output
        for opened in self._open:
            if opened.in_second_stage == (outputs is self._seconds):
                opened.awaited.discard(output.key)
        self._advance()
        return outputs.stage

    def _advance(self) -> None:
        while True:
            if ready := next((opened for opened in self._open if not opened.awaited), None):
                (self._close if ready.in_second_stage else self._begin_second_stage)(ready)
            elif self._waiting and sum(len(opened.chain.first) for opened in self._open) < self._window:
                chain = self._waiting.popleft()
                self._open.append(_Open(chain, self._enqueue(self._firsts, chain.first, self.queue.append)))
            else:
                return

    def _begin_second_stage(self, opened: _Open) -> None:
        outputs = [self._firsts.by_key[unit.key].typed(unit.summary_type) for unit in opened.chain.first]
        opened.awaited = self._enqueue(self._seconds, opened.chain.then(outputs), self.queue.appendleft)
        opened.in_second_stage = True

    def _close(self, opened: _Open) -> None:
        self._open = [other for other in self._open if other is not opened]
        for unit in opened.chain.first:
            self._readers[unit.key] -= 1
            if not self._readers[unit.key] and not self._keep:
                self._firsts.stage.store.remove(unit.key)

    def _enqueue(self, outputs: _Outputs, units: Sequence[Unit[Any]], add: Callable[[Call], None]) -> set[str]:
        """Return the keys of those of `units` that have no output yet."""
        lacking = outputs.lacking(units)
        for unit in lacking:
            if unit.key not in outputs.queued:
                outputs.queued.add(unit.key)
                add(Call((outputs.stage.name, unit.key), partial(run_unit, unit, outputs.stage.store, self._workspace)))
        return {unit.key for unit in lacking}
