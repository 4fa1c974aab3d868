"""The device that this process computes on, and how much goes through a model there at once."""

from __future__ import annotations

import gc
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from spanwise.storage.errors import SpanwiseError

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")

# Larger passes are no faster.
_MOST_TOKENS = 8192
_FEWEST_TOKENS = 16
# The rest is left for fragments, for kernels' own buffers, and for other workers on the same GPU.
_USED_SHARE = 0.5


def device() -> torch.device:
    """Return the GPU that this process may use, if it has one."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def prefers_onednn() -> bool:
    """Return whether oneDNN can use AVX-512 here. MKL, to which torch gives products, does not on AMD's processors."""
    import torch

    return bool(torch.backends.mkldnn.is_available()) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def as_inputs(network: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return `tensors` on a network's device, with those that are floats in its precision."""
    weight = next(network.parameters())
    return {name: each.to(weight if each.is_floating_point() else weight.device) for name, each in tensors.items()}


def working_gpus() -> list[str]:
    """Return the name and the memory of each GPU that this process sees, once it has computed on each."""
    import torch

    described = []
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        ones = torch.ones(2, 2, device=f"cuda:{number}")
        (ones @ ones).sum().item()
        properties = torch.cuda.get_device_properties(number)
        described.append(f"{properties.name} ({properties.total_memory / 2**30:.0f} GiB)")
    return described


def require_gpu(reserved: float) -> None:
    """Refuse to go on with fewer working GPUs than are `reserved`, where the work would fall to the CPU."""
    if not reserved or os.environ.get("SPANWISE_SIMULATED_GPUS"):
        return
    import torch

    try:
        if (working := len(working_gpus())) >= reserved:
            return
        problem = f"it can use {working}"
    except RuntimeError as error:
        problem = str(error).partition("\n")[0]
    raise SpanwiseError(
        f"{reserved:g} GPUs are reserved on {socket.gethostname()}, but with torch {torch.__version__}, {problem}.\n"
        "Install a CUDA build of torch that suits its driver, or pass --gpus 0. `spanwise doctor` checks each node."
    )


def free_bytes() -> int:
    """Return the memory that is free on the fullest of this process's GPUs, with what torch keeps and does not use."""
    from torch import cuda

    gpus = range(cuda.device_count())
    return int(min(cuda.mem_get_info(gpu)[0] + cuda.memory_reserved(gpu) - cuda.memory_allocated(gpu) for gpu in gpus))


def autocast_for(weights: torch.Tensor) -> Any:
    """Return the context for a pass through a model with such `weights`: autocast if they are bfloat16."""
    import torch

    return torch.autocast(weights.device.type, torch.bfloat16, enabled=weights.dtype == torch.bfloat16)


def bytes_a_token(network: Any, *, gradients: bool = False, logits: bool = False) -> int:
    """Return about how much memory each token of a pass through a transformers model takes.

    gradients: a backward pass follows. logits: the pass gives every token's, and works on them in float32.
    """
    config = network.config.get_text_config()
    width = getattr(config, "hidden_size", 1024)
    layers = getattr(config, "num_hidden_layers", 12)
    of_a_layer = 8 * width + 4 * (getattr(config, "intermediate_size", None) or 4 * width)
    values = 2 * of_a_layer
    if gradients:
        checkpointed = any(getattr(module, "gradient_checkpointing", False) for module in network.modules())
        values += layers * (width if checkpointed else of_a_layer)
    return int(values * next(network.parameters()).element_size() + (12 * config.vocab_size if logits else 0))


@dataclass
class PassSize:
    """The most tokens that go through a model at once. It is halved, for good, whenever a GPU's memory runs out."""

    tokens: int

    @classmethod
    def of(cls, network: Any, on_cpu: int, *, gradients: bool = False, logits: bool = False) -> PassSize:
        """Return `on_cpu` tokens; or for a network on a GPU, as many as suit the memory that is free now."""
        if next(network.parameters()).device.type != "cuda":
            return cls(on_cpu)
        fitting = int(_USED_SHARE * free_bytes()) // bytes_a_token(network, gradients=gradients, logits=logits)
        return cls(max(_FEWEST_TOKENS, min(_MOST_TOKENS, fitting)))

    def run(self, work: Callable[[int], Result]) -> Result:
        """Return `work(tokens)` at the largest size that fits. `work` must be able to start again."""
        import torch

        while True:
            try:
                return work(self.tokens)
            except torch.OutOfMemoryError as error:
                reason = str(error).partition(". GPU")[0]
            # Outside the handler, whose traceback holds the tensors.
            gc.collect()
            torch.cuda.empty_cache()
            if self.tokens <= _FEWEST_TOKENS:
                raise SpanwiseError(
                    f"even one sequence at a time does not fit on the GPU ({reason}).\n"
                    "Pass a --dtype of 16 bits, more --gpus or shorter texts; in training, --gradient-checkpointing."
                )
            self.tokens //= 2
