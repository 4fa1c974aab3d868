"""A connection to Ray: what its nodes have or could have, and calling a function on them."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.workflows.engine.autoscaler import Answer, ask_to_add, describe_launches, is_autoscaling
from spanwise.workflows.engine.reservations import Reservation

Result = TypeVar("Result")

RETRIES = 3
_CANCEL_SECONDS = 10

RAISE: Any = object()

log = logging.getLogger(__name__)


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

    def host_of(self, node: str) -> str:
        """Return the host name of the node with this id."""
        import ray

        return next(str(each["NodeManagerHostname"]) for each in ray.nodes() if each["NodeID"] == node)

    def on_node(self, node: str) -> dict[str, Any]:
        """Return the options of a task or an actor that must run on one node, however busy that is."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        placement = NodeAffinitySchedulingStrategy(node, soft=False)
        return {"num_cpus": 0, "scheduling_strategy": placement, "runtime_env": self.runtime_env}

    def start(self, call: Callable[[], object], **options: Any) -> Any:
        """Start `call` as a task with these options, and return the reference to its result."""
        import ray

        return ray.remote(call_with_secrets).options(**options).remote(call, self.secrets)

    def on_every_node(self, call: Callable[[], Result]) -> list[Result]:
        """Return what `call` gives on each node. One that is lost meanwhile is left out."""
        references = [self.start(call, **self.on_node(node)) for node in self.nodes()]
        return [result for reference in references if (result := result_of(reference, lost=None)) is not None]

    def cancel(self, references: list[Any]) -> None:
        """End tasks, and wait until they have ended. A worker asks for it, on the driver's behalf.

        Ray 2.61 aborts a process that cancels its own task just as the result arrives. It handles a request from
        another process on the thread that takes results, so there the two cannot cross.
        """
        import ray

        if references:
            ray.remote(_cancel).options(num_cpus=0, runtime_env=self.runtime_env).remote(references)
            ray.wait(references, num_returns=len(references), timeout=_CANCEL_SECONDS)

    def capacity(self, resource: str) -> float:
        """Return how much of `CPU` or `GPU` the nodes that are up have."""
        return sum(node.get(resource, 0) for node in self.nodes().values())

    def fitting(self, reservation: Reservation) -> int:
        """Return how many such workers can run side by side on the nodes that are up."""
        return reservation.fitting_on(self.nodes().values())

    def could_fit(self, reservation: Reservation, workers: int = 1) -> bool:
        """Return whether so many workers can run side by side, now or once the autoscaler has added nodes."""
        answers = Counter[Answer]()
        while (lacking := workers - self.fitting(reservation)) > 0:
            answer = ask_to_add(reservation, lacking) if is_autoscaling() else Answer.NO
            answers[answer] += 1
            if answer is Answer.NO:
                return self.fitting(reservation) >= workers
            if answer is Answer.YES or answers[Answer.UNCLEAR] > RETRIES:  # If that is wrong, `NodeWatch` finds out.
                break
            if answer is Answer.NOT_YET and answers[answer] == 1:
                log.info("Waiting to see what the new nodes have: %s.", describe_launches())
        if answers:  # The question itself starts nodes, and they may be up before any work has to wait for them.
            log.info("Asked the autoscaler for room for %s.", reservation.describe(workers))
        return True

    def gpus_for(self, wanted: float | None) -> float:
        """Return the GPUs for each worker: those `wanted`, or else one if the cluster has any or could add one."""
        return float(self.could_fit(Reservation(gpus=1))) if wanted is None else wanted

    def require(self, reservation: Reservation, workers: int = 1) -> None:
        """Fail soon if so many workers can never run side by side."""
        if self.could_fit(reservation, workers):
            return
        growth = ", and its autoscaler cannot add enough" if is_autoscaling() else ""
        unseen = "" if growth or self.capacity("CPU") else " One that autoscales needs version 2 of Ray's autoscaler."
        raise InputError(
            f"the run asks for {reservation.describe(workers)}, "
            f"but the cluster has {self.capacity('CPU'):g} CPUs and {self.capacity('GPU'):g} GPUs, "
            f"on which {self.fitting(reservation)} such workers fit{growth}.\n"
            f"Ask for fewer, or pass the --address of a larger cluster.{unseen}"
        )


def call_with_secrets(call: Callable[[], Result], secrets: Mapping[str, str]) -> Result:
    """Return the result of `call` on a worker, which has the driver's credentials from then on."""
    os.environ.update(secrets)
    return call()


def result_of(reference: Any, lost: Any = RAISE) -> Any:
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
        if lost is not RAISE:
            return lost
        raise SpanwiseError(
            f"a unit lost its worker {RETRIES + 1} times ({type(error).__name__}), most likely for lack of memory.\n"
            "Lower --workers or the size of the units, and run again: finished units are kept."
        ) from None


def _cancel(references: Sequence[Any]) -> None:
    import ray

    for reference in references:
        ray.cancel(reference, force=True)
