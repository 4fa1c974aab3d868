"""Everything that decides which student a distillation ends with."""

from dataclasses import dataclass
from typing import Literal

from spanwise.storage.keys import Algorithm, keyed
from spanwise.tasks.models.causal import Model

DISTILLATION = Algorithm("distilling a matcher", 1)


@keyed("student layers dimensions window loss steps batch_size learning_rate train_layers seed")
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
