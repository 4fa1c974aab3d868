"""Telling attention which token each key belongs to. Transformers gives it neither the ids nor the cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.masking_utils import find_packed_sequence_indices

from spanwise.storage.errors import InputError
from spanwise.tasks.twiker.design import is_decoder


@dataclass(frozen=True)
class Tokens:
    """A forward pass's positions, cached ones included."""

    twikers: nn.Module
    ids: Tensor  # (batch, positions)
    segments: Tensor  # The same shape: 0 on padding, and another number for each packed sequence.


def find_tokens(backbone: Any, kwargs: dict[str, Any]) -> Tokens:
    """Read the tokens from a forward pass's arguments. A cache may be added to them."""
    ids, mask, positions = kwargs.get("input_ids"), kwargs.get("attention_mask"), kwargs.get("position_ids")
    cache = _cache(backbone, kwargs)
    if ids is None:
        raise InputError("a model with kernels must know its tokens.\nPass input_ids, not inputs_embeds.")
    if mask is not None and getattr(mask, "ndim", None) != 2:
        raise InputError(
            "a model with kernels needs an attention_mask of shape (batch, positions).\nPass one, or none."
        )

    if cache is not None:
        ids = _with_past(cache, ids, backbone.config.num_hidden_layers, backbone.twikers.design.reach)
    if mask is not None:
        segments = (mask[:, : ids.shape[1]] != 0).long()
    elif cache is None and positions is not None:
        packed = find_packed_sequence_indices(positions.expand_as(ids))
        segments = torch.ones_like(ids) if packed is None else packed + 1
    else:
        segments = torch.ones_like(ids)
    return Tokens(backbone.twikers, ids, segments)


def _cache(backbone: Any, kwargs: dict[str, Any]) -> Any:
    """Return the cache that this pass will use. One that the model would make for itself is made here."""
    if not is_decoder(backbone.config) or (
        backbone.training and backbone.is_activation_checkpointing and torch.is_grad_enabled()
    ):
        return None
    cache = kwargs["cache"] if kwargs.get("cache") is not None else kwargs.get("past_key_values")
    wanted = backbone.config.use_cache if kwargs.get("use_cache") is None else kwargs["use_cache"]
    if cache is None and wanted:
        kwargs.pop("past_key_values", None)
        cache = kwargs["cache"] = DynamicCache(config=backbone.config)
    if cache is not None and not isinstance(cache, DynamicCache):
        raise InputError(f"a model with kernels cannot use a {type(cache).__name__}.\nUse the default, DynamicCache.")
    return cache


def _with_past(cache: DynamicCache, ids: Tensor, layers: int, reach: int) -> Tensor:
    """Keep the ids as one more layer of the cache, where they are cropped, reordered and copied with the rest."""
    past = cache.get_seq_length()
    if cache.get_seq_length(layers) != past:
        raise InputError("this cache was filled by a model without kernels.\nStart from an empty cache.")
    if len(cache.layers) <= layers:
        for layer in cache.layers:
            if layer.is_sliding:  # The oldest key in a window has neighbours too.
                layer.sliding_window += reach
        cache.layers += [DynamicLayer() for _ in range(len(cache.layers), layers + 1)]
    column = ids[:, None, :, None]
    return cache.update(column, column, layers)[0][:, 0, :, 0]
