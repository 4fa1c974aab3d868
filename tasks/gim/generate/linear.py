"""Linear layers for passes of a few tokens on a CPU.

A BLAS library copies a matrix into a layout of its own before it multiplies it by several rows. That repays itself over
hundreds of rows, but it makes a pass of two tokens cost nearly two passes of one. Here each weight is read in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# The most rows that `multiply` takes, by PyTorch's threads. It has one thread itself, so its lead shrinks with more.
_MOST_ROWS = {1: 32, 2: 8}
# A smaller matrix stays in the processor's cache, and the call costs more than it saves.
_LEAST_WEIGHTS = 2**16


@contextmanager
def narrow_products(model: nn.Module) -> Iterator[None]:
    """Within this, a model's float32 linear layers on the CPU use `multiply` for passes of a few tokens."""
    most_rows = 0 if torch.is_autocast_enabled("cpu") else _MOST_ROWS.get(torch.get_num_threads(), 0)
    layers = [module for module in model.modules() if most_rows and _is_plain(module)]
    try:
        for layer in layers:
            vars(layer)["forward"] = partial(_forward, layer, most_rows)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def multiply(inputs: Tensor, weight: Tensor) -> Tensor:
    """Return `inputs @ weight.T`, for float32 inputs (..., features) and a contiguous weight (outputs, features)."""
    outputs = np.empty((*inputs.shape[:-1], len(weight)), np.float32)
    rows = np.ascontiguousarray(inputs.numpy()).reshape(-1, weight.shape[1])
    _multiply(rows, weight.numpy(force=True), outputs.reshape(len(rows), -1))
    return torch.from_numpy(outputs)


def _is_plain(module: Any) -> bool:
    """Quantised and offloaded layers have another class, another class of weight, or a `forward` of their own."""
    return (
        type(module) is nn.Linear
        and "forward" not in vars(module)
        and type(weight := module.weight) is nn.Parameter
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.is_contiguous()
        and weight.numel() >= _LEAST_WEIGHTS
    )


def _forward(layer: nn.Linear, most_rows: int, inputs: Tensor) -> Tensor:
    is_traced = torch.compiler.is_compiling() or torch.is_grad_enabled()
    if is_traced or inputs.dtype != torch.float32 or not 0 < inputs.numel() <= most_rows * layer.in_features:
        return nn.Linear.forward(layer, inputs)
    outputs = multiply(inputs.detach(), layer.weight)
    return outputs if layer.bias is None else outputs.add_(layer.bias)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _multiply(inputs: NDArray[np.float32], weight: NDArray[np.float32], outputs: NDArray[np.float32]) -> None:
    """Take four inputs by three rows of weights at a time, whose twelve sums fill the vector registers.

    The three rows lie a third of the matrix apart, so that memory is read in three long streams. A block that would
    pass an edge repeats the last row.
    """
    third = (len(weight) + 2) // 3
    last = len(inputs) - 1
    for u in range(third):
        v = min(u + third, len(weight) - 1)
        w = min(v + third, len(weight) - 1)
        for a in range(0, len(inputs), 4):
            b = min(a + 1, last)
            c = min(a + 2, last)
            d = min(a + 3, last)
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = np.float32(0)
            for k in range(weight.shape[1]):
                au += inputs[a, k] * weight[u, k]
                av += inputs[a, k] * weight[v, k]
                aw += inputs[a, k] * weight[w, k]
                bu += inputs[b, k] * weight[u, k]
                bv += inputs[b, k] * weight[v, k]
                bw += inputs[b, k] * weight[w, k]
                cu += inputs[c, k] * weight[u, k]
                cv += inputs[c, k] * weight[v, k]
                cw += inputs[c, k] * weight[w, k]
                du += inputs[d, k] * weight[u, k]
                dv += inputs[d, k] * weight[v, k]
                dw += inputs[d, k] * weight[w, k]
            outputs[a, u] = au
            outputs[a, v] = av
            outputs[a, w] = aw
            outputs[b, u] = bu
            outputs[b, v] = bv
            outputs[b, w] = bw
            outputs[c, u] = cu
            outputs[c, v] = cv
            outputs[c, w] = cw
            outputs[d, u] = du
            outputs[d, v] = dv
            outputs[d, w] = dw
