"""One pass through the frozen blocks for the examples of several trials.

A copy of the backbone that has no adapter reads them all. In each layer that has LoRA, a trial's own matrices are
applied to its own rows, and so are its kernels in attention. Its own network then goes on from the last states, with
its head and its loss. The trials keep their weights, so the gradients reach them as they would alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from spanwise.tasks.models.additions import active_addition, backbone_of
from spanwise.tasks.models.architectures import DECODERS, ENCODERS
from spanwise.tasks.models.devices import autocast_for
from spanwise.tasks.twikers.finetune.pieces import attend_in_pieces, pieces_of
from spanwise.tasks.twikers.finetune.tensors import Tensors
from spanwise.tasks.twikers.kernels.table import Twikers


@dataclass(frozen=True)
class Lora:
    down: Tensor  # (rank, inputs)
    up: Tensor  # (outputs, rank)
    scaling: float


@dataclass(frozen=True)
class Member:
    """What a trial has added to its backbone. `loras` are by their layers' names."""

    backbone: Any
    loras: dict[str, Lora]
    twikers: Twikers | None

    @classmethod
    def of(cls, network: Any) -> "Member | None":
        """Return a network's additions, or None if it trains something that a shared pass cannot apply."""
        backbone = backbone_of(network)
        loras = {
            name: Lora(layer.lora_A["default"].weight, layer.lora_B["default"].weight, layer.scaling["default"])
            for name, layer in backbone.named_modules()
            if isinstance(layer, LoraLayer) and layer.lora_A
        }
        trained = [name for name, weight in backbone.named_parameters() if weight.requires_grad]
        applied = all(
            name.startswith(("twikers.", "gim_head.")) or name.split(".lora_")[0] in loras for name in trained
        )
        is_known = backbone.config.model_type in DECODERS + ENCODERS
        return cls(backbone, loras, Twikers.of(network)) if applied and is_known else None


class SharedBackbone:
    def __init__(self, network: Any, padding: int) -> None:
        """network: a copy of the trials' base model. padding: the token that fills a row."""
        self._backbone = backbone_of(network).train()
        self._layers = dict(self._backbone.named_modules())
        self._padding = padding
        attend_in_pieces(self._backbone)

    @contextmanager
    def reading(self, members: Sequence[Member], tensors: Sequence[Tensors]) -> Iterator[None]:
        """Read each member's tensors in one pass. Within the block, its own backbone returns its share of the result.

        The backward pass belongs in the block too, since checkpointed layers run again in it.
        """
        is_packed = tensors[0].is_packed
        axis = int(is_packed)
        shapes = [each.inputs["input_ids"].shape for each in tensors]
        sizes = [shape[axis] for shape in shapes]
        alike = tensors if is_packed else [self._widened(each, max(width for _, width in shapes)) for each in tensors]
        inputs = {name: torch.cat([each.inputs[name] for each in alike], axis) for name in tensors[0].inputs}
        pieces = [
            piece for member, each in zip(members, alike, strict=True) for piece in pieces_of(each, member.twikers)
        ]
        keyword = "packed_pieces" if is_packed else "row_pieces"

        with ExitStack() as stack:
            for name in {name for member in members for name in member.loras}:
                add = partial(_add_loras, [member.loras.get(name) for member in members], sizes, axis)
                stack.enter_context(self._layers[name].register_forward_hook(add))
            with autocast_for(self._backbone.get_input_embeddings().weight):
                outputs = self._backbone(**inputs, **{keyword: pieces}, use_cache=False)
            shares = {name: value.split(sizes, axis) for name, value in outputs.items()}
            for number, (member, (_, width)) in enumerate(zip(members, shapes, strict=True)):
                own = {name: values[number] for name, values in shares.items()}
                own["last_hidden_state"] = own["last_hidden_state"][:, :width]
                stack.enter_context(_returning(member.backbone, type(outputs)(**own), tensors[number]))
            yield

    def _widened(self, tensors: Tensors, width: int) -> Tensors:
        inputs = {
            name: pad(values, (0, width - values.shape[1]), value=self._padding if name == "input_ids" else 0)
            for name, values in tensors.inputs.items()
        }
        return replace(tensors, inputs=inputs)


def _add_loras(
    loras: Sequence[Lora | None], sizes: list[int], axis: int, _: nn.Module, given: tuple[Tensor], output: Tensor
) -> Tensor:
    """Add to a frozen layer's output what peft would add for each member's share of it."""
    changes = []
    for lora, inputs in zip(loras, given[0].split(sizes, axis), strict=True):
        if lora is None:
            changes.append(output.new_zeros(*inputs.shape[:-1], output.shape[-1]))
        else:
            changes.append(linear(linear(inputs.to(lora.down.dtype), lora.down) * lora.scaling, lora.up))
    return output + torch.cat(changes, axis).to(output.dtype)


@contextmanager
def _returning(backbone: Any, outputs: Any, tensors: Tensors) -> Iterator[None]:
    """Within this, a backbone computes nothing but its GIM head, which reads only the last states."""

    def forward(*_: Any, **__: Any) -> Any:
        if head := active_addition(backbone, "gim_head"):
            return head.around(backbone, lambda **_: outputs, tensors.inputs | {"use_cache": False})
        return outputs

    usual = backbone.forward
    backbone.forward = forward
    try:
        yield
    finally:
        backbone.forward = usual
