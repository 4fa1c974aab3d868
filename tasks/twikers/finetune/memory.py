"""How much memory a trial needs, from its model's config alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.modeling_layers import GradientCheckpointingLayer

from spanwise.tasks.models.devices import bytes_a_token
from spanwise.tasks.models.pretrained import quiet
from spanwise.tasks.twikers.finetune.batches import TOKENS_ON_A_CPU
from spanwise.tasks.twikers.finetune.network import adapt
from spanwise.tasks.twikers.finetune.objectives import MOST_LOGITS
from spanwise.tasks.twikers.finetune.quantization import import_without_remote_code
from spanwise.tasks.twikers.finetune.recipe import Recipe

BYTES_A_TRAINED_WEIGHT = 16  # It, its gradient and Adam's two moments, in float32.
# With the scales: one in 8 bits for 64 weights, and one in 32 bits for 256 of those.
_QUANTIZED_BYTES = {"4bit": 0.5 + 1 / 64 + 4 / 64 / 256, "8bit": 1}
_BYTES_A_LOGIT = 12  # Itself, its log-probability and their gradient.
_PROGRAM_BYTES = 600 << 20  # Torch and transformers, or CUDA's context.
_GPU_GIB = (8, 12, 16, 24, 32, 40, 48, 80, 141)


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes of one worker."""

    frozen: int
    trained: int
    activations: int

    @property
    def total(self) -> int:
        """The peak, with the program itself."""
        return self.frozen + self.trained + self.activations + _PROGRAM_BYTES


def estimate(recipe: Recipe, outputs: int, length: int, workers: int = 1) -> MemoryEstimate:
    """Return a worker's peak in a trial with a head of `outputs`, if all its examples have `length` tokens."""
    network = _without_weights(recipe, outputs)
    size = getattr(torch, recipe.model.dtype).itemsize
    blocks = [module for module in network.modules() if isinstance(module, GradientCheckpointingLayer)]
    matrices = [
        each.numel() for block in blocks for each in block.parameters() if each.ndim > 1 and not each.requires_grad
    ]
    trained = sum(each.numel() for each in network.parameters() if each.requires_grad)
    others = sum(each.numel() for each in network.parameters()) - trained - sum(matrices)
    frozen = size * (others + sum(matrices))
    if recipe.quantize:  # A matrix is whole again while it is used.
        frozen = size * (others + max(matrices, default=0)) + int(_QUANTIZED_BYTES[recipe.quantize] * sum(matrices))
    elif recipe.sharded:  # Two blocks are whole at a time: the one in use, and the next.
        frozen = size * (others + sum(matrices) // workers + 2 * sum(matrices) // max(1, len(blocks)))
    # A larger batch takes several passes. On a GPU they are larger only if there is room.
    tokens = length * max(1, min(-(-recipe.batch_size // workers), TOKENS_ON_A_CPU // length))
    logits = 0 if outputs else min(MOST_LOGITS, tokens * network.config.get_text_config().vocab_size)
    activations = tokens * bytes_a_token(network, gradients=True) + _BYTES_A_LOGIT * logits
    return MemoryEstimate(frozen, BYTES_A_TRAINED_WEIGHT * trained, activations)


def describe(recipe: Recipe, outputs: int, length: int, workers: int) -> Sequence[str]:
    """Return lines that say what a trial needs as it is, and with each way of needing less."""
    given = estimate(recipe, outputs, length, workers)
    plain = replace(recipe, quantize=None, sharded=False, gradient_checkpointing=True)
    ways = {"": (plain, workers)}
    ways |= {f" --quantize {bits}": (replace(plain, quantize=bits), workers) for bits in ("8bit", "4bit")}
    ways |= {f" --sharded --train-workers {count}": (replace(plain, sharded=True), count) for count in (2, 4, 8)}
    parts = f"frozen weights {_gib(given.frozen)}, training {_gib(given.trained)}, a pass {_gib(given.activations)}"
    lines = [f"In {recipe.model.dtype}, with {length:,} tokens an example, a worker needs {_needs(given)} ({parts})."]
    for flags, (changed, count) in ways.items():
        if (other := estimate(changed, outputs, length, count)).total < 0.9 * given.total:
            lines.append(f"  With --gradient-checkpointing{flags}: {_needs(other)}.")
    return lines


def _without_weights(recipe: Recipe, outputs: int) -> Any:
    import_without_remote_code()
    loader = AutoModelForSequenceClassification if outputs else AutoModelForCausalLM
    with torch.device("meta"), quiet():
        network = loader.from_config(recipe.model.config(), dtype=getattr(torch, recipe.model.dtype))
        if recipe.gradient_checkpointing:
            network.activation_checkpointing_enable()
        return adapt(network.requires_grad_(False), recipe, outputs, [])


def _needs(memory: MemoryEstimate) -> str:
    smallest = next((size for size in _GPU_GIB if memory.total < 0.95 * size * 2**30), None)
    return f"about {_gib(memory.total)}, which fits " + (f"a GPU of {smallest} GiB" if smallest else "no single GPU")


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"
