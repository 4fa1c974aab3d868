"""The settings of `distill`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import ADDED, Amount, Paths, PathText, Text
from spanwise.workflows.settings import FILES, GPT2, MODEL, DeviceConfig, TextsConfig


class DistillConfig(DeviceConfig, TextsConfig):
    """Train a small matcher to rank positions as a language model does.

    Run again after a stop, it goes on from its last checkpoint.
    """

    arguments = ("corpus",)
    corpus: Paths = Field(description=FILES)
    name: Text = Field(description="What to call the matcher.")
    teacher: PathText = Field(GPT2, description=f"A causal language model: {MODEL}.")
    student: PathText | None = Field(
        None, description="The model whose first layers start the student. Default: the teacher."
    )
    layers: int = Field(4, gt=0, description="The student's layers.")
    dimensions: int = Field(240, gt=0, le=2048, description="The length of its vectors.")
    window: int = Field(256, ge=8, description="The most tokens that it reads at once.")
    loss: Literal["embedding", "pairwise"] = Field("embedding", description="What it learns to match.")
    tokens: Amount = Field(160_000, description="How many tokens of the corpus the teacher reads.")
    teacher_dimensions: Annotated[int, ADDED] = Field(
        256, gt=0, le=2048, description="How many main directions of the teacher's vectors are stored. 2048 is all."
    )
    epochs: float = Field(6, gt=0, description="How often the student reads them.")
    steps: Amount | None = Field(None, description="A number of steps, in place of --epochs.")
    batch_size: int = Field(4, gt=0, description="The windows in a step, over all workers.")
    learning_rate: float = Field(2e-3, gt=0, description="The head's, at its peak.")
    train_layers: bool = Field(False, description="Train the student's layers too, and not only its head. For GPUs.")
    train_workers: int = Field(1, gt=0, description="How many Ray Train workers share each batch.")
    checkpoint_every: Amount = Field(100, description="The steps between checkpoints.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Seeds the head and the order of the windows.")

    @model_validator(mode="after")
    def _workers_share_evenly(self) -> Self:
        if self.batch_size % self.train_workers:
            raise ValueError(
                f"--batch-size {self.batch_size} must be a multiple of --train-workers {self.train_workers}."
            )
        return self
