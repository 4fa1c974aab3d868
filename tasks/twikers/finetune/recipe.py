"""All that decides one trial. This module does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from spanwise.storage.keys import Algorithm, key_fields, keyed
from spanwise.tasks.models.causal import Model
from spanwise.tasks.models.training import TrainingSummary
from spanwise.tasks.twikers.kernels.design import Design

FINETUNING = Algorithm("fine-tuning", 1)

Quantize = Literal["4bit", "8bit"]

# The settings that a sweep may list beside its tasks, variants and seeds, and how a name abbreviates them.
SWEPT = {"learning_rate": "lr", "kernel_learning_rate": "klr", "rank": "r"}

# Whether a trial has a GIM head, or its control, which matches nothing.
Head = bool | Literal["control"]

# What a trial writes.
CURVES = "curves.json"
KERNELS = "kernels.parquet"
PREDICTIONS = "predictions.parquet"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "twikers.safetensors", "gim_head.safetensors")


@dataclass(frozen=True)
class TrialSummary(TrainingSummary):
    metrics: dict[str, float | None]
    paused_at: int | None = None  # The step, if the output is a checkpoint and no adapter.


@keyed(
    "model design steps lora_targets batch_size gradient_checkpointing rank learning_rate kernel_learning_rate seed",
    added="gim_head full plain_steps pack quantize hold_out",
    ignored="sharded",
)
@dataclass(frozen=True)
class Recipe:
    model: Model
    design: Design | None
    steps: int
    lora_targets: tuple[str, ...]
    batch_size: int
    gradient_checkpointing: bool
    rank: int  # 0 trains no LoRA.
    learning_rate: float
    kernel_learning_rate: float
    seed: int
    gim_head: Head = False

    full: bool = False  # Train all the model's own weights, in float32.
    plain_steps: int = 0  # So many of the steps come first, with a schedule of their own, and leave the kernels alone.
    pack: bool = False
    quantize: Quantize | None = None
    sharded: bool = False
    hold_out: bool = False  # Validate on some of the training examples, which are then not trained on.

    @property
    def key(self) -> object:
        """A trial without kernels is the same whatever their settings, and checkpointing changes only its memory."""
        ignored = {"gradient_checkpointing": None} | ({} if self.design else {"kernel_learning_rate": None})
        return FINETUNING, key_fields(self) | ignored


def variant_parts(variant: str) -> tuple[str, Head]:
    """Return a trial's variant of kernels, and whether it has a GIM head."""
    if variant == "gim-control":
        return "off", "control"
    kernels = variant.removesuffix("gim").removesuffix("+")
    return kernels or "off", kernels != variant


def varied(row: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Name those of a row's swept settings that are not the same in all `rows`, as in `lr0.001`."""
    return [f"{short}{row[key]}" for key, short in SWEPT.items() if any(other[key] != row[key] for other in rows)]
