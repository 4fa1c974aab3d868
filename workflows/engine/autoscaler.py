"""Asking Ray's autoscaler (version 2) what it could add, and what it is adding.

Ray tells no client the node types or their limits. So a question is put as a placement group, and the answer is read
from the status that `ray status` shows. That status is internal to Ray, and only this module reads it.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from spanwise.workflows.engine.reservations import Reservation, Resources

# The autoscaler looks at the demand every 5 seconds. One that is silent for this long is taken not to be there.
_SILENT_SECONDS = 60
_POLL_SECONDS = 0.2
# Nodes report their free room ten times a second. Until they do, the last question still seems to hold some.
_SETTLE_SECONDS = 1


def is_autoscaling() -> bool:
    """Return whether the connected cluster has an autoscaler that can add nodes."""
    import ray

    context = ray.get_runtime_context()
    return _is_autoscaling(context.gcs_address, context.get_node_id())


class Answer(Enum):
    YES = auto()
    NO = auto()
    NOT_YET = auto()  # It cannot now, but is still starting other nodes, which may be what is wanted.
    UNCLEAR = auto()  # Room came free on the nodes that are up, so it did not have to decide.


def ask_to_add(reservation: Reservation, workers: int) -> Answer:
    """Return whether the autoscaler can add room for so many more workers. If it can, it starts to."""
    from ray._private.state import available_resources_per_node
    from ray.util import placement_group, remove_placement_group

    time.sleep(_SETTLE_SECONDS)
    group_size = workers + reservation.fitting_on(available_resources_per_node().values())
    give_up_at = time.monotonic() + _SILENT_SECONDS
    asked_in = None  # The version of the cluster's state that first shows the question.
    group = placement_group([reservation.resources] * group_size)
    try:
        while not group.wait(_POLL_SECONDS):
            status = _status()
            state = status.cluster_resource_state
            answer = status.autoscaling_state
            if _lists(answer.infeasible_gang_resource_requests, group):
                return Answer.NOT_YET if _starting(answer) else Answer.NO
            if asked_in is None and _lists(state.pending_gang_resource_requests, group):
                asked_in = state.cluster_resource_state_version
            if asked_in and answer.last_seen_cluster_resource_state_version > asked_in and describe_launches():
                return Answer.YES
            if time.monotonic() > give_up_at:
                return Answer.NO
    finally:
        remove_placement_group(group)
    return Answer.UNCLEAR


def describe_launches() -> str:
    """Return which nodes are starting and which could not be started, or an empty text if none is either."""
    answer = _status().autoscaling_state
    phrases = [f"{count} of type {kind} starting" for kind, count in sorted(_starting(answer).items())]
    failures = {request.ray_node_type_name: request.reason for request in answer.failed_instance_requests}
    phrases += [f"one of type {kind} could not be started ({reason})" for kind, reason in sorted(failures.items())]
    return ", ".join(phrases)


class Demand:
    """Shows the autoscaler work that has no task or actor yet. Unlike `request_resources`, it ends with its driver."""

    def __init__(self, bundles: Sequence[Resources]) -> None:
        self._bundles = bundles
        self._groups: list[Any] = []

    def set(self, count: int) -> None:
        """Ask for room for `count` groups of the bundles. Room that has come is let go at once, for the work itself."""
        from ray.util import placement_group, placement_group_table, remove_placement_group

        pending = [group for group in self._groups if placement_group_table(group)["state"] == "PENDING"][:count]
        for group in self._groups:
            if group not in pending:
                remove_placement_group(group)
        self._groups = pending + [placement_group(list(self._bundles)) for _ in range(count - len(pending))]

    def still_to_come(self) -> float:
        """Return for how many groups the autoscaler will add room: infinity, until it has refused one."""
        answer = _status().autoscaling_state
        refused = sum(_lists(answer.infeasible_gang_resource_requests, group) for group in self._groups)
        if not refused:
            return math.inf
        # If it is starting nothing, the others only hold room that the work is about to take.
        return len(self._groups) - refused if _starting(answer) else 0


@lru_cache(maxsize=1)
def _is_autoscaling(_address: str, _node: str) -> bool:
    if not any(node.instance_id for node in _status().cluster_resource_state.node_states):
        return False  # No launcher started these nodes.
    give_up_at = time.monotonic() + _SILENT_SECONDS / 2
    while not _status().autoscaling_state.last_seen_cluster_resource_state_version:
        if time.monotonic() > give_up_at:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _status() -> Any:
    from ray._private.worker import global_worker
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    return GetClusterStatusReply.FromString(global_worker.gcs_client.get_cluster_status())


def _starting(answer: Any) -> Counter[str]:
    starting = Counter(instance.ray_node_type_name for instance in answer.pending_instances)
    for request in answer.pending_instance_requests:
        starting[request.ray_node_type_name] += request.count
    return starting


def _lists(requests: Sequence[Any], group: Any) -> bool:
    return any(group.id.hex() in request.details for request in requests)
