"""AttnLRP (Achtibat et al., 2024), as input times a modified gradient.

Its rules are ordinary derivatives but for three things. A norm's scale counts as a constant. An activation passes
relevance on unchanged. A product of two activations gives half of its relevance to each.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ACTIVATIONS = ("act", "act_fn")


@contextmanager
def attnlrp_rules(model: nn.Module) -> Iterator[None]:
    """Within the block, a forward pass has its usual values, and a backward pass follows the rules."""
    with ExitStack() as stack:
        for name, module in model.named_modules():
            if name.rpartition(".")[2] in _ACTIVATIONS:
                stack.enter_context(module.register_forward_hook(lambda _, given, output: _identity(given[0], output)))
            elif name.endswith(".down_proj"):  # Its input is the product of a gate and a value.
                stack.enter_context(module.register_forward_pre_hook(lambda _, given: _divided(given[0], 2)))
        with _Rules():
            yield


class _Rules(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention:
            query, key, value, *others = args
            return func(_divided(query, 4), _divided(key, 4), _divided(value, 2), *others, **kwargs)
        if func is functional.layer_norm:
            return _layer_norm(*args, **kwargs)
        if func is functional.rms_norm:
            return _rms_norm(*args, **kwargs)
        return func(*args, **kwargs).detach() if func is torch.rsqrt else func(*args, **kwargs)


def _divided(value: Tensor, by: int) -> Tensor:
    return value.detach() + (value - value.detach()) / by


def _identity(given: Tensor, output: Tensor) -> Tensor:
    return given * (output / given).nan_to_num(0, 0, 0).detach()


def _rms_norm(given: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    scale = (given.float().square().mean(-1, keepdim=True) + (eps or 0)).rsqrt().detach()
    return (given * scale).to(given.dtype) * (1 if weight is None else weight)


def _layer_norm(
    given: Tensor, normalized_shape: Any, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _rms_norm(given - given.mean(-1, keepdim=True), normalized_shape, weight, eps) + (
        0 if bias is None else bias
    )
