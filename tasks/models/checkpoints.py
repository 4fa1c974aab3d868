"""A training's state as files: the tensors that it changes, the optimiser's moments, and how far it has come."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

_TENSORS = "state.safetensors"
_PROGRESS = "progress.json"


def save_state(folder: Path, tensors: Mapping[str, Tensor], optimiser: Optimizer, progress: Any) -> None:
    """Write `tensors`, the optimiser's moments for them, and `progress` as JSON."""
    state = dict(tensors)
    for name, tensor in tensors.items():
        state |= {f"{name}/{kind}": moment for kind, moment in optimiser.state.get(tensor, {}).items()}
    save_file({name: each.detach().cpu().contiguous() for name, each in state.items()}, folder / _TENSORS)
    (folder / _PROGRESS).write_text(json.dumps(progress))


def restore_state(folder: Path, tensors: Mapping[str, Tensor], optimiser: Optimizer) -> Any:
    """Fill `tensors` and the optimiser in place, and return the progress."""
    for key, saved in load_file(folder / _TENSORS).items():
        name, _, kind = key.partition("/")
        if kind:
            optimiser.state[tensors[name]][kind] = saved.to(tensors[name].device, copy=True)
        else:
            tensors[name].data.copy_(saved)
    return json.loads((folder / _PROGRESS).read_text())
