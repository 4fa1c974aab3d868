"""From what a stage's units need to what each of its workers reserves on a cluster."""

import math
from dataclasses import dataclass

from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.waiting import NodeWatch


@dataclass(frozen=True)
class Needs:
    """What a stage's units need.

    gpus: for each worker; None takes one where the cluster has any, or could add one.
    memory: about the bytes that a unit holds. On a GPU it holds them there, and they are not reserved.
    actors: keep the workers, and so their models, from unit to unit. Work on GPUs always does.
    """

    gpus: float | None = 0
    memory: int = 0
    actors: bool = False


def reserve(cluster: Cluster, needs: Needs, useful: int, *, asked: int = 1, together: int = 1) -> Reservation:
    """Return what each worker is to reserve, or fail if the cluster can never hold the workers that were `asked` for.

    useful: how many workers would have work. together: how many must run at the same time.
    """
    processors = Reservation(gpus=cluster.gpus_for(needs.gpus))
    cluster.require(processors, max(asked, together))
    if processors.gpus or not needs.memory:
        return processors
    whole = Reservation(memory=needs.memory)
    if _can_grow(cluster, whole, useful, together):
        return whole
    if cluster.fitting(whole) >= together and not cluster.could_fit(processors, cluster.fitting(processors) + 1):
        return whole  # The cluster is as large as it gets.
    return _memory_as_cpus(cluster, needs.memory, together)


def _can_grow(cluster: Cluster, reservation: Reservation, useful: int, together: int) -> bool:
    """Return whether all the useful workers fit, or the autoscaler would add nodes for more of them."""
    while cluster.could_fit(reservation, wanted := max(together, min(useful, cluster.fitting(reservation) + 1))):
        # Room that came meanwhile was asked for by something else, and says nothing of this reservation.
        if wanted >= useful or cluster.fitting(reservation) < wanted:
            return True
    return False


def _memory_as_cpus(cluster: Cluster, memory: int, together: int) -> Reservation:
    """Return the share of a node's CPUs that `memory` is of its memory, and at most all of them.

    An estimate is no reason to refuse a run, and an autoscaler may not know how much memory its node types have.
    """
    NodeWatch(cluster, Reservation(), together).wait_for_room()
    nodes = [node for node in cluster.nodes().values() if node.get("CPU", 0) >= 1]
    largest = max(nodes, key=lambda node: node["memory"])
    most = math.ceil(largest["CPU"] * min(1, memory / largest["memory"]))
    shares = map(Reservation, range(most, 1, -1))
    return next((share for share in shares if cluster.fitting(share) >= together), Reservation())
