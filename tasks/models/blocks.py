"""Reading a transformer's states between its blocks, and stopping it after the last one that is wanted."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from spanwise.storage.errors import InputError


class _StopForward(Exception):
    pass


class Blocks:
    """Layer 0 is what enters the first block, and layer n what leaves the nth that runs, before any final norm.

    Blocks are counted as they are called, so shared ones count each time, and those that are skipped do not.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._blocks = _find_blocks(network)

    def states(
        self, inputs: Mapping[str, Any], layers: Collection[int], edit: Callable[[Tensor], Tensor] | None = None
    ) -> dict[int, Tensor]:
        """Return (batch, positions, width) for each of `layers`. `edit` replaces layer 0."""
        by_layer: dict[int, Tensor] = {}
        depth = 0

        def turn(state: Tensor) -> Tensor:  # XLNet alone keeps its batch second.
            return state.transpose(0, 1) if self.network.config.model_type == "xlnet" else state

        def keep(state: Tensor) -> None:
            if depth in layers:
                by_layer[depth] = turn(state)
            if len(by_layer) == len(layers):
                raise _StopForward

        def before(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
            if depth:
                return None
            name = next((key for key in ("hidden_states", "x") if key in named), None)
            state = named[name] if name else given[0]
            state = turn(edit(turn(state))) if edit else state
            keep(state)
            return (given, named | {name: state}) if name else ((state, *given[1:]), named)

        def after(_: nn.Module, __: Any, output: Any) -> None:
            nonlocal depth
            depth += 1
            keep(output if isinstance(output, Tensor) else output[0])

        with ExitStack() as hooks, suppress(_StopForward):
            for block in self._blocks:
                hooks.enter_context(block.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(block.register_forward_hook(after))
            self.network(**inputs)
        if len(by_layer) < len(layers):
            raise InputError(f"{type(self.network).__name__} ran {depth} blocks.\nPass --layers up to {depth}.")
        return by_layer


def _find_blocks(module: nn.Module) -> list[nn.Module]:
    """Take the modules that transformers marks as blocks, or else all that are like the largest item of any list."""

    def marked(parent: nn.Module) -> list[nn.Module]:
        if isinstance(parent, GradientCheckpointingLayer):
            return [parent]
        return [block for child in parent.children() for block in marked(child)]

    listed = [item for each in module.modules() if isinstance(each, nn.ModuleList) for item in each]
    largest = max(listed, key=lambda item: sum(weight.numel() for weight in item.parameters()), default=None)
    return marked(module) or [item for item in listed if type(item) is type(largest)]
