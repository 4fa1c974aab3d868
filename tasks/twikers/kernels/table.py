"""The learned table of kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from spanwise.tasks.models.additions import Addition
from spanwise.tasks.models.past import Past
from spanwise.tasks.twikers.kernels.design import Design, is_decoder

# A fresh side tap weighs exp(-10), so a fresh model is the base model to about 1e-4.
_CENTRE = 10


@dataclass(frozen=True)
class Tokens:
    """A forward pass's positions, cached ones included."""

    twikers: Twikers
    ids: Tensor  # (batch, positions)
    segments: Tensor  # The same shape: 0 on padding, and another number for each packed sequence.


class Twikers(Addition):
    """Tables of logits, (vocabulary, targets, heads, taps): one for each layer, or one that the layers share."""

    kind = "twikers"
    noun = "kernels"
    adder = "add_twikers"

    def __init__(self, design: Design, vocabulary: int, heads: int) -> None:
        super().__init__()
        self.design = design
        shape = vocabulary, 2 if design.apply_to == "both" else 1, heads if design.per_head else 1, design.size
        fresh = torch.zeros(shape, dtype=torch.float32)
        fresh[..., design.reach] = _CENTRE * design.temperature
        self.tables = nn.ParameterList(fresh.clone() for _ in range(1 if design.share else len(design.layers)))

    def settings(self) -> dict[str, Any]:
        """Return the arguments of `add_twikers` that make such kernels."""
        return asdict(self.design)

    def around(self, backbone: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Return the backbone's outputs, with its attention blended by the kernels.

        The tokens travel as a keyword, so that a checkpointed layer gets them again when it reruns.
        """
        past = Past(backbone, arguments, self.noun, slot=0, causal=is_decoder(backbone.config))
        for layer in past.cache.layers if past.cache is not None and past.is_new else ():
            if layer.is_sliding:  # The oldest key in a window has neighbours too.
                layer.sliding_window += self.design.reach
        ids, _ = past.remember()
        return forward(**arguments, twiker_tokens=Tokens(self, ids, past.segments(ids)))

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
