"""What a workflow gives the engine to train. None of it knows of Ray."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.models.training import TrainingSummary


class Trainee(Protocol):
    """One worker's part of a training. Only the first worker saves and finishes.

    If it has `curves`, a list of points, the driver gets them as they grow.
    """

    steps: int
    done: int

    def step(self) -> None:
        """Train on one batch."""

    def save(self, folder: Path) -> None:
        """Write a checkpoint to `folder`."""

    def restore(self, folder: Path) -> None:
        """Go on from the checkpoint in `folder`."""

    def finish(self, attempt: Attempt) -> TrainingSummary:
        """Write the result, and return its summary."""


class Team(Protocol):
    """What the trainees of one group share, when they run side by side in a worker."""

    def has_room(self, trainees: Sequence[Any]) -> bool:
        """Return whether one more may join."""

    def backward(self, trainees: Sequence[Any]) -> None:
        """Do the shared part of each one's next step."""


@dataclass(frozen=True)
class Training:
    """`key` must hash everything that can change the result. `begin` takes a worker's rank and their number."""

    key: UnitKey
    begin: Callable[[int, int], Trainee]
    steps: int
    checkpoint_every: int | None  # In steps; None is once a minute.
    cost: float = 1  # Against the other trainings', since the costliest go first.
    group: Hashable = None
    team: Callable[[float], Team] | None = None  # Of a whole group. It takes the worker's share of its node or GPU.
