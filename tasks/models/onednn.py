"""Frozen float32 linear layers through oneDNN, which on AMD's processors is twice as fast as MKL."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from spanwise.tasks.models.devices import prefers_onednn

# With a smaller matrix, changing the input's layout costs more than it saves.
_LEAST_WEIGHTS = 2**16


def use_onednn(network: nn.Module) -> None:
    """Change a frozen model's large layers in place, if they are float32 and on a CPU with AVX-512."""
    if not prefers_onednn():
        return
    for layer in (module for module in network.modules() if type(module) in (nn.Linear, Conv1D)):
        weight = layer.weight
        if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS:
            if isinstance(layer, Conv1D):  # Its matrix is transposed, and would be copied at every call.
                weight.data = weight.data.t().contiguous().t()
            layer.forward = partial(_forward, layer)


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    if layer.weight.requires_grad or not inputs.numel() or torch.is_autocast_enabled("cpu"):
        return type(layer).forward(layer, inputs)
    weight = layer.weight.t() if isinstance(layer, Conv1D) else layer.weight
    return _FrozenProduct.apply(inputs, weight, layer.bias)


class _FrozenProduct(torch.autograd.Function):
    """Autograd's own rule would keep the input and the output, which a frozen layer has no need of."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return linear(inputs.to_mkldnn(), weight, bias).to_dense()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        shape = *gradient.shape[:-1], context.weight.shape[1]
        of_inputs = torch.ops.aten.mkldnn_linear_backward_input(shape, gradient.to_mkldnn(), context.weight)
        return of_inputs.to_dense(), None, None
