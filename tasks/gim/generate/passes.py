"""The forward passes that verify drafts, and what they leave in the cache."""

from __future__ import annotations

import logging
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from spanwise.tasks.gim.generate.policy import LONGEST_DRAFT
from spanwise.tasks.gim.generate.tree import Tree
from spanwise.tasks.models.additions import Addition
from spanwise.tasks.models.architectures import DECODERS

log = logging.getLogger(__name__)


class Passes:
    """A model with its cache, which holds all of the text but its last token."""

    def __init__(self, model: Any, arguments: dict[str, Any], lengths: range) -> None:
        """lengths: those that the text may have when a pass begins."""
        self.model = model
        self.arguments = arguments
        self.lengths = lengths
        self.count = 0
        self.longest_draft = 0  # Until the first pass shows whether its cache can be rolled back.
        self.can_branch = False

    def logits(self, ids: Tensor, draft: Tree) -> Tensor:
        """Return (draft.width, vocabulary): the logits after the text, and after each drafted token."""
        ids = torch.cat([ids, ids.new_tensor([draft.tokens])], 1)
        width = draft.width
        arguments = self.arguments
        unread = None if self._cache is None else width if self.count else ids.shape[1] - self._cache.get_seq_length()
        if "position_ids" in arguments:
            arguments["position_ids"] = torch.arange(ids.shape[1], device=ids.device)[None]
        if arguments.get("attention_mask") is not None:
            arguments["attention_mask"] = torch.ones_like(ids)
        if "logits_to_keep" in arguments:
            arguments["logits_to_keep"] = width
        inputs = self.model.prepare_inputs_for_generation(
            ids, next_sequence_length=unread, is_first_iteration=not self.count, **arguments
        )
        if not draft.is_chain:
            inputs |= _tree_inputs(draft, ids, self.model.dtype)
        outputs = self.model(**inputs, return_dict=True)
        self.count += 1
        if "cache" in outputs:
            arguments["cache"] = outputs["cache"]
        if self.count == 1:
            self._allow_drafts()
        return outputs.logits[0, -width:]

    def keep(self, rows: list[int], width: int) -> None:
        """Leave only `rows` of the last pass in the cache. They are a path from row 0."""
        if self.count == 1 or not self.longest_draft or self._cache is None:
            return
        if rows[-1] >= len(rows):
            places = torch.tensor(rows) - width
            for layer in self._cache.layers:
                for states in (layer.keys, layer.values):
                    states[:, :, -width : len(rows) - width] = states[:, :, places]
        # With nothing rejected, a sliding window still drops what it kept in case there was.
        self._cache.crop(len(rows) - width)

    def _allow_drafts(self) -> None:
        cache = self._cache
        # Recurrent layers claim to be croppable, but Mamba's forget their state in a pass of several tokens.
        if cache is not None and (not getattr(cache, "is_croppable", False) or any(cache.is_linear)):
            log.warning("the cache of %s cannot be rolled back, so nothing is drafted.", type(self.model).__name__)
            return
        if _rescales_positions(self.model.config.get_text_config(), self.lengths):
            log.warning("this model rescales its positions as a text of this length grows, so nothing is drafted.")
            return
        self.longest_draft = LONGEST_DRAFT
        if cache is not None:
            cache.activate_past_recording()
            self.can_branch = _reads_trees(self.model, cache)

    @property
    def _cache(self) -> Any:
        return self.arguments.get("cache")


def _tree_inputs(draft: Tree, ids: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return the mask and the positions under which each row reads as if its own branch were the only one."""
    visible = torch.from_numpy(draft.visible()).to(ids.device)
    mask = ids.new_zeros((draft.width, ids.shape[1]), dtype=dtype)
    mask[:, -draft.width :].masked_fill_(~visible, torch.finfo(dtype).min)
    positions = ids.shape[1] - draft.width - 1 + visible.sum(1)
    return {"attention_mask": mask[None, None], "position_ids": positions[None]}


def _reads_trees(model: Any, cache: Any) -> bool:
    """Whether a model knows the order of its tokens from the mask and the positions alone.

    ALiBi, sliding windows, flash attention, kernels and a GIM head all go by a token's place in the cache.
    """
    return (
        model.config.model_type in DECODERS
        and model.config._attn_implementation in ("eager", "sdpa")
        and not cache.offloading
        and all(type(layer) is DynamicLayer for layer in cache.layers)
        and not any(isinstance(module, Addition) for module in model.modules())
    )


def _rescales_positions(config: Any, lengths: range) -> bool:
    """Whether a position's encoding would depend on how many tokens are verified with it."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope.get("original_max_position_embeddings") in lengths
    return bool(rope.get("rope_type") == "dynamic" and lengths.stop > config.max_position_embeddings)
