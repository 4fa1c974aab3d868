"""The learned table of kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from spanwise.tasks.twiker.design import Design

# A fresh side tap weighs exp(-10), so a fresh model is the base model to about 1e-4.
_CENTRE = 10


class Twikers(nn.Module):
    """Tables of logits, (vocabulary, targets, heads, taps): one for each layer, or one that the layers share."""

    def __init__(self, design: Design, vocabulary: int, heads: int) -> None:
        super().__init__()
        self.design = design
        shape = vocabulary, 2 if design.apply_to == "both" else 1, heads if design.per_head else 1, design.size
        fresh = torch.zeros(shape, dtype=torch.float32)
        fresh[..., design.reach] = _CENTRE * design.temperature
        self.tables = nn.ParameterList(fresh.clone() for _ in range(1 if design.share else len(design.layers)))

    def forward(self, ids: Tensor, layer: int) -> Tensor:
        """From (batch, positions) ids to logits over the temperature, (targets, batch, heads, positions, taps)."""
        table = self.tables[0 if self.design.share else self.design.layers.index(layer)]
        rows = table.index_select(0, ids.flatten().to(table.device)).unflatten(0, ids.shape)
        return rows.permute(2, 0, 3, 1, 4) / self.design.temperature

    @torch.no_grad()
    def kernels(self, ids: Tensor) -> Tensor:
        """Return the weights that (tokens,) ids have far from the query: (tokens, tables, targets, heads, taps)."""
        logits = torch.stack([table[ids.to(table.device)] for table in self.tables], 1) / self.design.temperature
        logits[..., self.design.reach + self.design.taps().stop :] = -torch.inf
        return logits.softmax(-1)

    def deviations(self, ids: Tensor) -> Tensor:
        """Return each token's Euclidean distance from the identity kernel, averaged over its kernels."""
        kernels = self.kernels(ids)
        kernels[..., self.design.reach] -= 1
        return kernels.norm(dim=-1).flatten(1).mean(1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow the model to another device, but stay float32: bfloat16 would round small updates away."""

        def moved(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(moved, recurse)
