"""Running plain functions on Ray, and outliving the loss of workers and nodes."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from spanwise.storage.errors import InputError, SpanwiseError

Result = TypeVar("Result")

RETRIES = 3
# How long a lost node may take to be noticed, or to be replaced.
GRACE_SECONDS = 120
_CANCEL_SECONDS = 10

_RAISE: Any = object()


@dataclass(frozen=True)
class Cluster:
    """A connection to Ray. `runtime_env` is what each task needs beyond what the connection gives it.

    Secrets travel as arguments, since Ray keeps a runtime environment in its records of jobs and actors.
    """

    runtime_env: dict[str, Any] | None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def address(self) -> str:
        """The head's HOST:PORT."""
        import ray

        return str(ray.get_runtime_context().gcs_address)

    def nodes(self) -> dict[str, dict[str, float]]:
        """Return the resources of each living node, by its id."""
        import ray

        return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}

    def on_node(self, node: str) -> dict[str, Any]:
        """Return the options of a task or an actor that must run on one node, however busy that is."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        placement = NodeAffinitySchedulingStrategy(node, soft=False)
        return {"num_cpus": 0, "scheduling_strategy": placement, "runtime_env": self.runtime_env}

    def on_every_node(self, call: Callable[[], Result]) -> list[Result]:
        """Return what `call` gives on each node. One that is lost meanwhile is left out."""
        import ray

        references = [
            ray.remote(_call).options(**self.on_node(node)).remote(call, self.secrets) for node in self.nodes()
        ]
        return [result for reference in references if (result := result_of(reference, lost=None)) is not None]

    def capacity(self, resource: str) -> float:
        """Return how much of `CPU` or `GPU` the cluster has, or could have by autoscaling."""
        import ray
        from ray._private.state import state

        scaled = state.get_max_resources_from_cluster_config() or {}
        return float(max(ray.cluster_resources().get(resource, 0), scaled.get(resource, 0)))

    def require(self, workers: int, gpus: float = 0) -> None:
        """Fail at once if `workers` workers, with a CPU and `gpus` GPUs each, can never run side by side."""
        total_cpus = self.capacity("CPU")
        total_gpus = self.capacity("GPU")
        if workers > self.fitting(1, gpus):
            raise InputError(
                f"the run asks for {workers} CPUs and {workers * gpus:g} GPUs, "
                f"but the cluster has {total_cpus:g} CPUs and {total_gpus:g} GPUs, "
                f"on which {self.fitting(1, gpus)} such workers fit.\n"
                "Ask for fewer, or pass the --address of a larger cluster."
            )

    def wait_for_room(self, workers: int, gpus: float) -> None:
        """`require`, in mid-run. Ray itself would wait for ever for nodes that are gone."""
        give_up_at = time.monotonic() + GRACE_SECONDS
        while self.fitting(1, gpus) < workers:
            if time.monotonic() > give_up_at:
                raise SpanwiseError(
                    f"the cluster has lost the nodes that {workers} CPUs and {workers * gpus:g} GPUs need.\n"
                    "Run again when they are back: finished units are kept."
                )
            time.sleep(1)

    def _wait(self, references: Iterable[Any], gpus: float = 0) -> list[Any]:
        import ray

        if not (done := list(ray.wait(list(references), timeout=5)[0])):
            self.wait_for_room(1, gpus)
        return done

    def fitting(self, cpus: int, gpus: float = 0) -> int:
        """Return how many workers of that size can run side by side."""
        from ray._private.state import state

        nodes = list(self.nodes().values())
        # Of the nodes that an autoscaler may add only the sum is known, so they are trusted with one CPU a worker.
        if cpus == 1 and state.get_max_resources_from_cluster_config():
            nodes = [{resource: self.capacity(resource) for resource in ("CPU", "GPU")}]
        return workers_on(nodes, cpus, gpus)

    def gpus_for(self, wanted: float | None) -> float:
        """Return the GPUs for each worker: those `wanted`, or else one if the cluster has any."""
        return min(1, self.capacity("GPU")) if wanted is None else wanted

    def map(
        self, calls: Sequence[Callable[[], Result]], workers: int | None = None, *, supervising: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Run `calls` as tasks, and yield each one's index and result as it ends.

        A lost worker or an `OSError` is retried. Any other error cancels the rest, and is raised as itself.
        supervising: the calls only start other work and wait. They reserve no CPU, and what they start ends with them.
        """
        import ray

        task = ray.remote(max_calls=int(supervising))(_call).options(
            num_cpus=int(not supervising), max_retries=RETRIES, retry_exceptions=[OSError], runtime_env=self.runtime_env
        )
        waiting = iter(enumerate(calls))
        running: dict[Any, int] = {}
        try:
            while True:
                # Twice the CPUs keeps every worker fed, and shows an autoscaler that more would help.
                limit = workers or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
                while len(running) < limit and (following := next(waiting, None)):
                    running[task.remote(following[1], self.secrets)] = following[0]
                if not running:
                    return
                for done in self._wait(running):
                    yield running.pop(done), result_of(done)
        finally:
            if running:
                self._cancel(list(running))

    def _cancel(self, references: list[Any]) -> None:
        """End tasks, and wait until they have ended. A worker asks for it, on the driver's behalf.

        Ray 2.61 aborts a process that cancels its own task just as the result arrives. It handles a request from
        another process on the thread that takes results, so there the two cannot cross.
        """
        import ray

        ray.remote(_cancel).options(num_cpus=0, runtime_env=self.runtime_env).remote(references)
        ray.wait(references, num_returns=len(references), timeout=_CANCEL_SECONDS)

    def map_on_actors(
        self, calls: Sequence[Callable[[], Result]], workers: int | None = None, gpus: float = 0
    ) -> Iterator[tuple[int, Result]]:
        """`map` on a pool of actors, which keep their models loaded until the end, and then free their devices.

        Ray could restart a lost actor, but its call would then wait for room that the rest of the pool may never leave.
        """
        import ray

        actor = ray.remote(_Worker).options(num_cpus=1, num_gpus=gpus, runtime_env=self.runtime_env)
        pool: list[Any] = []
        idle: list[Any] = []
        losses = Counter[int | None]()
        waiting = deque(range(len(calls)))
        running: dict[Any, tuple[Any, int | None]] = {}

        def ping_actor(worker: Any) -> None:
            """An actor gets work only once it has answered: a busy cluster may never start it, or its node is gone."""
            running[worker.call.remote(int, self.secrets)] = worker, None

        def start_actor() -> None:
            pool.append(actor.remote())
            ping_actor(pool[-1])

        try:
            for _ in range(min(workers or len(calls), max(1, self.fitting(1, gpus)), len(calls))):
                start_actor()
            while waiting or any(index is not None for _, index in running.values()):
                while idle and waiting:
                    worker = idle.pop()
                    following = waiting.popleft()
                    method = worker.call.options(max_task_retries=RETRIES, retry_exceptions=[OSError])
                    running[method.remote(calls[following], self.secrets)] = worker, following
                for done in self._wait(running, gpus):
                    worker, index = running.pop(done)
                    may_retry = losses[index] < RETRIES * (len(pool) if index is None else 1)
                    if (result := result_of(done, lost=_Worker if may_retry else _RAISE)) is _Worker:
                        losses[index] += 1
                        waiting.extendleft([] if index is None else [index])
                        pool.remove(worker)
                        ray.kill(worker)
                        start_actor()
                        while idle:
                            ping_actor(idle.pop())
                        continue
                    idle.append(worker)
                    if index is not None:
                        yield index, result
        finally:
            for worker in pool:
                ray.kill(worker)


def workers_on(nodes: Sequence[Mapping[str, float]], cpus: int, gpus: float) -> int:
    """Return how many workers of this size fit. One cannot span nodes, nor its fraction of a GPU devices."""

    def on(node: Mapping[str, float]) -> float:
        by_cpus = node.get("CPU", 0) // cpus
        devices = node.get("GPU", 0)
        return min(by_cpus, devices // gpus if gpus >= 1 else devices * int(1 / gpus)) if gpus else by_cpus

    return int(min(sum(map(on, nodes)), 1 << 30))


class _Worker:
    def call(self, call: Callable[[], Result], secrets: Mapping[str, str]) -> Result:
        return _call(call, secrets)


def _call(call: Callable[[], Result], secrets: Mapping[str, str]) -> Result:
    os.environ.update(secrets)
    return call()


def _cancel(references: Sequence[Any]) -> None:
    import ray

    for reference in references:
        ray.cancel(reference, force=True)


def result_of(reference: Any, lost: Any = _RAISE) -> Any:
    """Return a call's result, or raise its error as itself. lost: what to return if its worker or its node was lost."""
    import ray
    from ray import exceptions

    losses = exceptions.WorkerCrashedError, exceptions.RayActorError, exceptions.OutOfMemoryError
    of_nodes = exceptions.NodeDiedError, exceptions.ActorUnschedulableError, exceptions.TaskUnschedulableError
    try:
        return ray.get(reference)
    except exceptions.RayTaskError as error:
        if isinstance(error.cause, SpanwiseError | OSError):
            raise error.cause from None
        raise
    except (*losses, *of_nodes, exceptions.ObjectLostError) as error:
        if lost is not _RAISE:
            return lost
        raise SpanwiseError(
            f"a unit lost its worker {RETRIES + 1} times ({type(error).__name__}), most likely for lack of memory.\n"
            "Lower --workers or the size of the units, and run again: finished units are kept."
        ) from None
