"""Running a stage's calls: in this process, as Ray tasks, or on a pool of Ray actors.

All keep one contract. An `OSError` is retried, and so is a lost worker. Any other error ends the rest, and is raised
as itself.
"""

from collections import Counter, deque
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any, Protocol

from spanwise.tasks.models.devices import require_gpu
from spanwise.workflows.engine.autoscaler import is_autoscaling
from spanwise.workflows.engine.cluster import RAISE, RETRIES, Cluster, call_with_secrets, result_of
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.waiting import NodeWatch

# The workers beyond those that fit that an autoscaler is asked for at once. As they come, more are.
MOST_ASKED_FOR = 512


@dataclass(frozen=True)
class Call:
    """A function without arguments, and a tag by which its caller knows the result."""

    tag: Hashable
    function: Callable[[], Any]


Completions = Generator[tuple[Call, Any], None, None]


class Executor(Protocol):
    def run(self, queue: deque[Call], total: int) -> Completions:
        """Yield each call with its result as it ends. The caller may add to the queue meanwhile, up to `total`."""


@dataclass(frozen=True)
class InProcess:
    """Runs calls in this process: on the calling thread if `threads` is 1."""

    threads: int

    def run(self, queue: deque[Call], total: int) -> Completions:
        """Yield each call with its result as it ends."""
        while queue and min(self.threads, total) == 1:
            call = queue.popleft()
            yield call, _with_retries(call.function)
        running: dict[Future[Any], Call] = {}
        with ThreadPoolExecutor(self.threads) as pool:
            while queue or running:
                while queue and len(running) < self.threads:
                    call = queue.popleft()
                    running[pool.submit(_with_retries, call.function)] = call
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()


@dataclass(frozen=True)
class RayTasks:
    """Runs each call as a task, at most `workers` at once."""

    cluster: Cluster
    reservation: Reservation
    workers: int | None = None

    def run(self, queue: deque[Call], total: int) -> Completions:
        """Yield each call with its result as it ends."""
        import ray

        retrying = {"max_retries": RETRIES, "runtime_env": self.cluster.runtime_env}
        task = ray.remote(call_with_secrets).options(**self.reservation.options, **retrying)
        watch = NodeWatch(self.cluster, self.reservation)
        running: dict[Any, Call] = {}
        try:
            while queue or running:
                # Twice what fits keeps every worker fed. The tasks that wait are the demand that an autoscaler sees.
                limit = self.workers or 2 * self.cluster.fitting(self.reservation) + _asked_for() or 1
                while queue and len(running) < limit:
                    call = queue.popleft()
                    running[task.remote(partial(_with_retries, call.function), self.cluster.secrets)] = call
                for done in watch.wait(running):
                    yield running.pop(done), result_of(done)
        finally:
            self.cluster.cancel(list(running))


@dataclass(frozen=True)
class RayActors:
    """Runs calls on at most `workers` actors, which keep their models loaded. The pool follows the nodes and the work.

    Ray could restart a lost actor, but its call would then wait for room that the rest of the pool may never leave.
    """

    cluster: Cluster
    reservation: Reservation
    workers: int | None = None

    def run(self, queue: deque[Call], total: int) -> Completions:
        """Yield each call with its result as it ends."""
        pool = _Pool(self.cluster, self.reservation)
        watch = NodeWatch(self.cluster, self.reservation)
        losses = Counter[Hashable]()
        left = total
        try:
            while queue or pool.busy:
                room = self.cluster.fitting(self.reservation) + _asked_for()
                pool.resize(min(left, self.workers or left, max(1, room)))
                while queue and pool.idle:
                    pool.give(queue.popleft())
                for done in watch.wait(pool.running):
                    actor, call = pool.running.pop(done)
                    # The losses of actors that had no call yet are counted together.
                    tag = call.tag if call else _Worker
                    may_retry = losses[tag] < RETRIES * (1 if call else pool.size + 1)
                    if (result := result_of(done, lost=_Worker if may_retry else RAISE)) is _Worker:
                        losses[tag] += 1
                        queue.extendleft([call] if call else [])
                        pool.drop(actor)
                        continue
                    pool.idle.append(actor)
                    if call:
                        left -= 1
                        yield call, result
        finally:
            pool.close()


def results_in_order(
    executor: Executor, stage: str, functions: Sequence[Callable[[], Any]], done: int = 0
) -> list[Any]:
    """Return each function's result, with a progress bar that starts at `done`."""
    results = {}
    ended = executor.run(deque(starmap(Call, enumerate(functions))), len(functions))
    with progress(stage, done + len(functions), done) as advance, closing(ended):
        for call, result in ended:
            results[call.tag] = result
            advance()
    return [results[number] for number in range(len(functions))]


class _Pool:
    """An actor gets work only once it has answered: a busy cluster may never start it, or its node may be gone."""

    def __init__(self, cluster: Cluster, reservation: Reservation) -> None:
        import ray

        self._actor_class = ray.remote(_Worker).options(**reservation.options, runtime_env=cluster.runtime_env)
        self._first_call: Callable[[], object] = partial(require_gpu, reservation.gpus)
        self._secrets = cluster.secrets
        self.idle: list[Any] = []
        self.running: dict[Any, tuple[Any, Call | None]] = {}  # An actor without a call has yet to answer.

    @property
    def size(self) -> int:
        return len(self.idle) + len(self.running)

    @property
    def busy(self) -> bool:
        return any(call for _, call in self.running.values())

    def resize(self, size: int) -> None:
        """Those that have not answered go first, then idle ones. One that is at work stays."""
        import ray

        for _ in range(size - self.size):
            self._ping(self._actor_class.remote())
        unanswered = [reference for reference, (_, call) in self.running.items() if not call]
        while self.size > size and (unanswered or self.idle):
            ray.kill(self.running.pop(unanswered.pop())[0] if unanswered else self.idle.pop())

    def give(self, call: Call) -> None:
        actor = self.idle.pop()
        self.running[actor.call.remote(partial(_with_retries, call.function), self._secrets)] = actor, call

    def drop(self, lost: Any) -> None:
        """The idle actors may have been on the same node, so each must answer again."""
        import ray

        ray.kill(lost)
        while self.idle:
            self._ping(self.idle.pop())

    def close(self) -> None:
        import ray

        for actor in [*self.idle, *(actor for actor, _ in self.running.values())]:
            ray.kill(actor)

    def _ping(self, actor: Any) -> None:
        self.running[actor.call.remote(self._first_call, self._secrets)] = actor, None


class _Worker:
    def call(self, function: Callable[[], Any], secrets: Mapping[str, str]) -> Any:
        return call_with_secrets(function, secrets)


def _asked_for() -> int:
    return MOST_ASKED_FOR * is_autoscaling()


def _with_retries(function: Callable[[], Any]) -> Any:
    """Ray could retry too, but it would print each attempt's traceback on the driver."""
    for _ in range(RETRIES):
        with suppress(OSError):
            return function()
    return function()
