"""Telling an addition to a model which tokens it has read. Transformers caches keys and values, but no ids."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.masking_utils import find_packed_sequence_indices

from spanwise.storage.errors import InputError


class Past:
    """One forward pass, as an addition sees it.

    What the addition remembers is one more layer of the cache, so it is cropped, reordered and copied with the rest.
    """

    def __init__(self, backbone: Any, arguments: dict[str, Any], noun: str, *, slot: int, causal: bool = True) -> None:
        """A cache may be added to `arguments`. slot: which of the layers after the model's own is the addition's."""
        self.ids = arguments.get("input_ids")
        self._mask = arguments.get("attention_mask")
        self._positions = arguments.get("position_ids")
        self._layer = backbone.config.num_hidden_layers + slot
        self.cache = _cache(backbone, arguments) if causal else None
        owner = f"a model with {noun}"
        if self.cache is not None and not isinstance(self.cache, DynamicCache):
            raise InputError(f"{owner} cannot use a {type(self.cache).__name__}.\nUse the default, DynamicCache.")
        if self.ids is None:
            raise InputError(f"{owner} must know its tokens.\nPass input_ids, not inputs_embeds.")
        if self._mask is not None and getattr(self._mask, "ndim", None) != 2:
            raise InputError(f"{owner} needs an attention_mask of shape (batch, positions).\nPass one, or none.")
        if self.cache is not None and self.cache.get_seq_length(self._layer) != self.cache.get_seq_length():
            raise InputError(f"this cache was filled by a model without {noun}.\nStart from an empty cache.")
        self.is_new = len(getattr(self.cache, "layers", ())) <= self._layer

    def remember(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the ids (batch, positions) and `states` (batch, positions, width), with those of earlier passes."""
        ids: Tensor = self.ids
        states = ids[..., None] if states is None else states
        if self.cache is None:
            return ids, states
        self.cache.layers += [DynamicLayer() for _ in range(len(self.cache.layers), self._layer + 1)]
        ids, states = self.cache.update(ids[:, None, :, None].to(states.device), states[:, None], self._layer)
        return ids[:, 0, :, 0], states[:, 0]

    def segments(self, ids: Tensor) -> Tensor:
        """Return, for the ids that `remember` gave, 0 on padding and another number for each packed sequence."""
        if self._mask is not None:
            return (self._mask[:, : ids.shape[1]] != 0).long().to(ids.device)
        if self.cache is None and self._positions is not None:
            packed = find_packed_sequence_indices(self._positions.expand_as(ids))
            return torch.ones_like(ids) if packed is None else packed + 1
        return torch.ones_like(ids)


def _cache(backbone: Any, arguments: dict[str, Any]) -> Any:
    """Return the cache that this pass will use. One that the model would make for itself is made here."""
    if backbone.training and backbone.is_activation_checkpointing and torch.is_grad_enabled():
        return None
    cache = arguments["cache"] if arguments.get("cache") is not None else arguments.get("past_key_values")
    wanted = backbone.config.use_cache if arguments.get("use_cache") is None else arguments["use_cache"]
    if cache is None and wanted:
        arguments.pop("past_key_values", None)
        cache = arguments["cache"] = DynamicCache(config=backbone.config)
    return cache
