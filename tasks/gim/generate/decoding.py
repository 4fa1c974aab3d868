"""The decoding loop, which transformers' `generate` calls in place of its own.

Each token is chosen exactly as plain decoding chooses it: by the same processors, with one random draw, and checked by
the same stopping criteria. A draft only decides whether the logits after that token have been computed already. So the
draft cannot change the distribution, nor even the text that a seed gives.
"""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.generate.drafter import LONGEST_DRAFT, Drafter
from spanwise.tasks.gim.generate.policy import Acceptance

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DraftedDecoding:
    drafter: Drafter
    streamer: Any = None

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        **model_kwargs: Any,
    ) -> Tensor:
        if len(input_ids) != 1:
            raise InputError("drafting continues one sequence.\nLeave num_beams and num_return_sequences at 1.")
        self.drafter.acceptance = Acceptance(bool(generation_config.do_sample))
        new = input_ids[0].tolist()
        done = False
        passes = _Passes(model, model_kwargs, range(len(new), generation_config.max_length))
        while True:
            self.drafter.extend(new)
            if done:
                break
            room = generation_config.max_length - input_ids.shape[1] - 1
            draft = self.drafter.draft(min(room, passes.longest_draft))
            new = []
            started = time.perf_counter()
            timed = passes.count > 0  # The first pass reads the prompt too.
            for logits, expected in zip(passes.logits(input_ids, draft), [*draft, None], strict=True):
                scores = logits_processor(input_ids, logits[None].to(input_ids.device, torch.float32, copy=True))
                token = scores.softmax(-1).multinomial(1) if generation_config.do_sample else scores.argmax(-1)[None]
                new.append(int(token))
                if timed and len(new) == 1:  # Only now has a GPU surely finished.
                    self.drafter.costs.record(len(draft) + 1, time.perf_counter() - started)
                input_ids = torch.cat([input_ids, token], 1)
                if (done := bool(stopping_criteria(input_ids, None))) or new[-1] != expected:
                    break
            passes.forget(len(draft) + 1 - len(new))
            if self.streamer:
                self.streamer.put(torch.tensor(new))
        if self.streamer:
            self.streamer.end()
        return input_ids


class _Passes:
    """A model with its cache, which holds all of the text but its last token."""

    def __init__(self, model: Any, arguments: dict[str, Any], lengths: range) -> None:
        """lengths: those that the text may have when a pass begins."""
        self.model = model
        self.arguments = arguments
        self.lengths = lengths
        self.count = 0
        self.longest_draft = 0  # Until the first pass shows whether its cache can be rolled back.

    def logits(self, ids: Tensor, draft: list[int]) -> Tensor:
        """Return (1 + draft, vocabulary): the logits after the text, and after each drafted token."""
        ids = torch.cat([ids, ids.new_tensor([draft])], 1)
        width = len(draft) + 1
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
        outputs = self.model(**inputs, return_dict=True)
        self.count += 1
        if "cache" in outputs:
            arguments["cache"] = outputs["cache"]
        if self.count == 1:
            self._allow_drafts()
        return outputs.logits[0, -width:]

    def forget(self, count: int) -> None:
        """Drop rejected tokens. With none, a sliding window still drops what it kept in case there were any."""
        if self.count > 1 and self.longest_draft and self._cache is not None:
            self._cache.crop(-count)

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

    @property
    def _cache(self) -> Any:
        return self.arguments.get("cache")


def _rescales_positions(config: Any, lengths: range) -> bool:
    """Whether a position's encoding would depend on how many tokens are verified with it."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope.get("original_max_position_embeddings") in lengths
    return bool(rope.get("rope_type") == "dynamic" and lengths.stop > config.max_position_embeddings)
