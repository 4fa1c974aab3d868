"""Keeping an index's shards on the cluster: one actor on each node answers for the shards that hash to that node.

Owners are chosen by rendezvous hashing, so a node that joins or is lost moves only its own share. The actors outlive
their client, so the next query finds the shards mapped, and they leave when nobody has asked for a while.
"""

import hashlib
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.keys import content_key
from spanwise.workflows.engine.cluster import Cluster, result_of
from spanwise.workflows.engine.connecting import check_address, connect
from spanwise.workflows.engine.waiting import GRACE_SECONDS

_IDLE_SECONDS = 600
_NODES_SECONDS = 10  # How long a list of the nodes is trusted.


class RayHosts:
    """It can be sent to a worker, which then asks the same actors."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._listed_at = -float("inf")
        self._nodes: dict[str, int] = {}
        self._actors: dict[str, Any] = {}
        # Clients with other code or other credentials get other actors.
        self._name = content_key(__file__, cluster.runtime_env, cluster.secrets)[:12]

    def __reduce__(self) -> tuple[Any, ...]:
        return _hosts_of, (pickle.dumps(self._cluster), self._name)

    def run(self, calls: Sequence[tuple[str, Callable[[], Any]]]) -> list[Any]:
        """Return each call's result, from the node that owns its key. A lost node's calls go to the others."""
        answers: dict[int, Any] = {}
        give_up_at = float("inf")
        while time.monotonic() < give_up_at:
            nodes = self._alive()
            shares: dict[str, list[int]] = {}
            for number in (number for number in range(len(calls)) if number not in answers):
                shares.setdefault(_owner(calls[number][0], nodes), []).append(number)
            # Pickled because Ray would hand arrays over read-only, and the searches are compiled for writable ones.
            references = {
                node: self._actor(node).answer.remote(pickle.dumps([calls[number][1] for number in numbers], 4))
                for node, numbers in shares.items()
            }
            for node, reference in references.items():
                if (pickled := result_of(reference, lost=None)) is None:
                    self._listed_at = -float("inf")
                    self._actors.pop(node, None)
                else:
                    answers |= zip(shares[node], pickle.loads(pickled), strict=True)
            if len(answers) == len(calls):
                return [answers[number] for number in range(len(calls))]
            give_up_at = min(give_up_at, time.monotonic() + GRACE_SECONDS)
            time.sleep(1)
        raise SpanwiseError("the index's hosts keep being lost.\nCheck the nodes' memory and disks.")

    def _alive(self) -> tuple[str, ...]:
        if time.monotonic() - self._listed_at > _NODES_SECONDS:
            nodes = self._cluster.nodes()
            working = {node: int(resources["CPU"]) for node, resources in nodes.items() if resources.get("CPU", 0) >= 1}
            self._nodes = working or dict.fromkeys(nodes, 1)
            self._listed_at = time.monotonic()
        return tuple(sorted(self._nodes))

    def _actor(self, node: str) -> Any:
        import ray

        if node not in self._actors:
            named = {"name": f"host-{self._name}-{node}", "namespace": "spanwise", "get_if_exists": True}
            options = self._cluster.on_node(node) | named | {"lifetime": "detached"}
            actor = ray.remote(_Host).options(max_concurrency=self._nodes[node], **options)
            self._actors[node] = actor.remote(self._cluster.secrets)
        return self._actors[node]


@contextmanager
def hosts_at(address: str | None) -> Iterator[RayHosts | None]:
    """Connect for the length of the block. Without an address, Ray is not even imported."""
    if not address:
        yield None
        return
    check_address(address)
    with connect(address) as cluster:
        yield RayHosts(cluster)


class _Host:
    def __init__(self, secrets: dict[str, str]) -> None:
        os.environ.update(secrets)
        self._busy: list[None] = []
        self._used_at = time.monotonic()
        threading.Thread(target=self._leave_when_idle, daemon=True).start()

    def answer(self, calls: bytes) -> bytes:
        self._busy.append(None)
        try:
            return pickle.dumps([call() for call in pickle.loads(calls)], 4)
        finally:
            self._used_at = time.monotonic()
            self._busy.pop()

    def _leave_when_idle(self) -> None:
        import ray

        while self._busy or time.monotonic() - self._used_at < _IDLE_SECONDS:
            time.sleep(5)
        ray.kill(ray.get_runtime_context().current_actor)


@lru_cache(maxsize=4)
def _hosts_of(cluster: bytes, name: str) -> RayHosts:
    hosts = RayHosts(pickle.loads(cluster))
    hosts._name = name
    return hosts


@lru_cache(maxsize=1 << 16)
def _owner(key: str, nodes: tuple[str, ...]) -> str:
    return max(nodes, key=lambda node: hashlib.sha256(f"{key}{node}".encode()).digest())
