"""Large matrix products, by the fastest route that this processor has."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from spanwise.tasks.models.devices import prefers_onednn

# Below this many multiplications, changing the layout costs more than it saves.
_LEAST_WORK = 2**27


def product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`. Torch would give it to MKL, which on AMD's processors is half as fast as oneDNN."""
    is_worthwhile = left.is_cpu and left.dtype == torch.float32 and left.numel() * right.shape[1] >= _LEAST_WORK
    if is_worthwhile and prefers_onednn():
        return linear(left.to_mkldnn(), right.T).to_dense()
    return left @ right
