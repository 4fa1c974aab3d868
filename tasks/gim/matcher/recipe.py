"""Everything that decides which student a distillation ends with."""

from dataclasses import dataclass
from typing import Literal

from spanwise.tasks.models.causal import Model

# Raise this whenever the same recipe and targets would give another student.
ALGORITHM_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    student: Model
    layers: int
    dimensions: int
    window: int
    loss: Literal["embedding", "pairwise"]
    steps: int
    batch_size: int  # Windows in a step, over all workers.
    learning_rate: float
    train_layers: bool  # Or only the head.
    seed: int

    @property
    def key(self) -> object:
        return ALGORITHM_VERSION, vars(self) | {"student": self.student.key}
