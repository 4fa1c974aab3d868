"""A language model's own embedding of a position: the square root of its next-token distribution.

The dot product of two such roots is the Bhattacharyya coefficient, which bounds the Jensen-Shannon divergence on
both sides.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Cache

_ROWS_ON_A_CPU = 8  # Their logits stay in the cache through all the passes over them.


def sketch(logits: Tensor, size: int) -> Tensor:
    """Return unit vectors (..., size) whose dot products estimate those of sqrt(softmax(logits)).

    Token t adds to entry t mod size, with a fixed random sign. Vocabularies list their frequent tokens first, so
    those never share an entry.
    """
    vocabulary = logits.shape[-1]
    signs = torch.from_numpy(np.random.RandomState(0).choice(np.array([-1, 1], np.float32), vocabulary)).to(
        logits.device
    )
    rows = logits.flatten(0, -2)
    blocks = rows.split(_ROWS_ON_A_CPU) if logits.is_cpu else [rows]
    return torch.cat([_fold(block, signs, size) for block in blocks]).unflatten(0, logits.shape[:-1])


def _fold(logits: Tensor, signs: Tensor, size: int) -> Tensor:
    vocabulary = len(signs)
    roots = (logits.float() - logits.amax(-1, keepdim=True)).mul_(0.5).exp_().mul_(signs)
    whole = vocabulary // size * size
    folded = roots[:, :whole].unflatten(-1, (whole // size, size)).sum(-2)
    folded[:, : vocabulary - whole] += roots[:, whole:]
    return functional.normalize(folded, dim=-1)


class Teacher(nn.Module):
    """A causal language model as a matcher."""

    def __init__(self, model: nn.Module, sketch_size: int) -> None:
        super().__init__()
        self.sketch_size = sketch_size
        self.model = model
        self.config = model.config

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """Return unit vectors (batch, length, sketch size) for the tokens (batch, length)."""
        return sketch(self.model(input_ids=tokens, cache=cache, use_cache=cache is not None).logits, self.sketch_size)
