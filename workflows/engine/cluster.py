"""Running plain functions on Ray: on a cluster that exists, or on an embedded one."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.workflows.engine.embedded import QUIET_RAY, embedded_ray, keeping_signal_handlers, variables

Result = TypeVar("Result")

RETRIES = 3

# A unit reserves one CPU. Ray itself limits OpenMP, and with it Arrow, torch and BLAS, to what is reserved.
_WORKER_VARIABLES = {
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # A unit that reserves no GPU sees none.
}
_FORWARDED = (
    "HF_TOKEN",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
)


@dataclass(frozen=True)
class Cluster:
    """A connection to Ray. `runtime_env` is what each task needs beyond what the connection gives it."""

    runtime_env: dict[str, Any] | None

    def capacity(self, resource: str) -> float:
        """Return how much of `CPU` or `GPU` the cluster has, or could have by autoscaling."""
        import ray
        from ray._private.state import state

        scaled = state.get_max_resources_from_cluster_config() or {}
        return float(max(ray.cluster_resources().get(resource, 0), scaled.get(resource, 0)))

    def require(self, workers: int, gpus: float = 0) -> None:
        """Fail at once if `workers` workers, with a CPU and `gpus` GPUs each, can never run side by side."""
        cpus_there, gpus_there = self.capacity("CPU"), self.capacity("GPU")
        if workers > self.fitting(1, gpus):
            raise InputError(
                f"the run asks for {workers} CPUs and {workers * gpus:g} GPUs, "
                f"but the cluster has {cpus_there:g} CPUs and {gpus_there:g} GPUs, "
                f"on which {self.fitting(1, gpus)} such workers fit.\n"
                "Ask for fewer, or pass the --address of a larger cluster."
            )

    def fitting(self, cpus: int, gpus: float = 0) -> int:
        """Return how many workers of that size can run side by side."""
        import ray
        from ray._private.state import state

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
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
        waiting, running = iter(enumerate(calls)), dict[Any, int]()
        try:
            while True:
                # Twice the CPUs keeps every worker fed, and shows an autoscaler that more would help.
                limit = workers or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
                while len(running) < limit and (following := next(waiting, None)):
                    running[task.remote(following[1])] = following[0]
                if not running:
                    return
                for done in ray.wait(list(running), timeout=5)[0]:
                    yield running.pop(done), _result(done)
        finally:
            for reference in running:
                ray.cancel(reference, force=True)

    def map_on_actors(
        self, calls: Sequence[Callable[[], Result]], workers: int | None = None, gpus: float = 0
    ) -> Iterator[tuple[int, Result]]:
        """`map` on a pool of actors, which keep their models loaded until the end, and then free their devices."""
        import ray

        fitting = min(self.fitting(1, gpus), len(calls))
        retries = {"max_restarts": RETRIES, "max_task_retries": RETRIES}
        actor = ray.remote(_Worker).options(num_cpus=1, num_gpus=gpus, runtime_env=self.runtime_env, **retries)
        pool = [actor.remote() for _ in range(min(workers or fitting, fitting))]
        # An actor gets work only once it has answered, since a busy cluster may never start some of them.
        running: dict[Any, tuple[Any, int | None]] = {worker.call.remote(int): (worker, None) for worker in pool}
        waiting, left = iter(enumerate(calls)), len(calls)
        try:
            while left:
                for done in ray.wait(list(running), timeout=5)[0]:
                    (worker, index), result = running.pop(done), _result(done)
                    if following := next(waiting, None):
                        running[worker.call.options(retry_exceptions=[OSError]).remote(following[1])] = (
                            worker,
                            following[0],
                        )
                    if index is not None:
                        left -= 1
                        yield index, result
        finally:
            for worker in pool:
                ray.kill(worker)


def workers_on(nodes: Sequence[Mapping[str, float]], cpus: int, gpus: float) -> int:
    """A worker cannot span nodes, and its fraction of a GPU cannot span devices."""

    def on(node: Mapping[str, float]) -> float:
        by_cpus, devices = node.get("CPU", 0) // cpus, node.get("GPU", 0)
        return min(by_cpus, devices // gpus if gpus >= 1 else devices * int(1 / gpus)) if gpus else by_cpus

    return int(min(sum(map(on, nodes)), 1 << 30))


class _Worker:
    def call(self, call: Callable[[], Result]) -> Result:
        return call()


@contextmanager
def connect(address: str | None = None) -> Iterator[Cluster]:
    """Keep Ray connected for the length of the block, so that the workflows inside it share one start-up.

    It is the cluster at `address`, else at `RAY_ADDRESS`, else an embedded one. If the program has already
    connected to Ray, that connection is used and left open.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    forwarded = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
    wanted = _WORKER_VARIABLES | forwarded
    remote = Cluster({"env_vars": wanted})
    with variables(QUIET_RAY):
        import ray

        if ray.is_initialized():
            given = ray.get_runtime_context().runtime_env.get("env_vars", {})
            yield Cluster(None) if wanted.items() <= given.items() else remote
        elif address in (None, "", "local"):
            with embedded_ray(wanted):
                yield Cluster(None)
        else:
            with _connected(str(address)):
                yield remote


def check_address(address: str | None) -> None:
    """Refuse an address at which nothing listens. Ray itself would go on trying for minutes."""
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address in ("auto", "local"):
        return
    remedy = "Pass the head's HOST:PORT, as `ray start --head` prints it, or auto on a node of the cluster."
    if "://" in address:
        raise InputError(f"{address} is not the address of a Ray head itself.\n{remedy}")
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it needs a host and a port")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({error}).\n{remedy}") from None


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    with keeping_signal_handlers() as restore_handlers:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise InputError(
                f"the Ray cluster at {address} could not be joined: {str(error).partition('. ')[0]}.\n"
                "Check the address; a cluster with token authentication needs RAY_AUTH_MODE and RAY_AUTH_TOKEN."
            ) from None
        restore_handlers()
        try:
            yield
        finally:
            ray.shutdown()


def _call(call: Callable[[], Result]) -> Result:
    return call()


def _result(reference: Any) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, SpanwiseError | OSError):
            raise error.cause from None
        raise
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
        raise SpanwiseError(
            f"a unit lost its worker {RETRIES + 1} times ({type(error).__name__}), most likely for lack of memory.\n"
            "Lower --workers or the size of the units, and run again: finished units are kept."
        ) from None
