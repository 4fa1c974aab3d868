"""What a worker reserves, and how many such workers fit on some nodes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Reservation:
    """One worker's CPUs, GPUs, and memory in bytes."""

    cpus: int = 1
    gpus: float = 0
    memory: int = 0

    @property
    def resources(self) -> dict[str, float]:
        """The reservation as a bundle of a placement group."""
        amounts = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    @property
    def options(self) -> dict[str, Any]:
        """The reservation as the options of a task or an actor."""
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory or None}

    def fitting_on(self, nodes: Iterable[Resources]) -> int:
        """Return how many such workers fit. One cannot span nodes, nor its fraction of a GPU devices."""
        return sum(map(self._fitting_on_one, nodes))

    def describe(self, workers: int) -> str:
        """Return what so many such workers need in all, as in `4 CPUs and 2 GPUs`."""
        return f"{workers * self.cpus} CPUs and {workers * self.gpus:g} GPUs"

    def _fitting_on_one(self, node: Resources) -> int:
        limits = [node.get("CPU", 0) // self.cpus]
        if self.memory:
            limits.append(node.get("memory", 0) // self.memory)
        if self.gpus:
            devices = node.get("GPU", 0)
            limits.append(devices // self.gpus if self.gpus >= 1 else devices * int(1 / self.gpus))
        return int(min(limits))
