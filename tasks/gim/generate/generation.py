"""One continuation, timed and traced, by any kind of draft."""

from __future__ import annotations

import inspect
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from transformers import StopStringCriteria

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.generate.decoding import DraftedDecoding
from spanwise.tasks.gim.generate.drafter import Copy, Drafter, SpanDrafter
from spanwise.tasks.gim.generate.linear import narrow_products
from spanwise.tasks.gim.generate.memory import Memory
from spanwise.tasks.gim.generate.policy import Costs
from spanwise.tasks.gim.generate.tree_drafter import TreeDrafter
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.results import FUZZY_SPAN

# What `gim` and `gim-tree` keep of each model from one prompt to the next.
_COSTS: WeakKeyDictionary[Any, Costs] = WeakKeyDictionary()
_MEMORIES: WeakKeyDictionary[Any, Memory] = WeakKeyDictionary()
_REPEAT_TOKENS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DraftSpan:
    """Tokens that the model accepted from one draft, and the span that they were copied from."""

    position: int  # Among the new tokens.
    tokens: int
    drafted: int  # In the whole pass.
    text: str
    char_start: int  # In the generated text.
    source: str  # `context`, `fuzzy`, `corpus`, an earlier `output`, or the top tokens of the `model`.
    match_length: int
    match: str  # What the source has just before the span: the matched tokens, or four for a fuzzy match.
    document: str | None  # In the corpus, or the earlier output's name.
    source_position: int | None  # In that, or else in the prompt's tokens followed by the new ones. None for `model`.


@dataclass(frozen=True)
class Generation:
    """A continuation, what it cost, and where its accepted drafts came from."""

    text: str
    token_ids: list[int]
    forward_passes: int
    seconds: float
    spans: list[DraftSpan]

    @property
    def repeated_share(self) -> float:
        """The share of tokens that end a run of eight that the output has had before. A model that loops is near 1."""
        ids = self.token_ids
        runs = [tuple(ids[end - _REPEAT_TOKENS : end]) for end in range(_REPEAT_TOKENS, len(ids) + 1)]
        return (len(runs) - len(set(runs))) / len(ids)


def drafter_for(model: Any, index: Index | None, matcher: Matcher | None, draft: str = "gim") -> Drafter:
    """Return a drafter for one text, `gim` or `gim-tree`, which knows what that kind has learned of the model."""
    if draft == "gim-tree":
        return TreeDrafter(_MEMORIES.setdefault(model, Memory()), index, matcher)
    return SpanDrafter(_COSTS.setdefault(model, Costs()), index, matcher)


def continue_prompt(
    model: Any,
    tokenizer: Any,
    prompt: Sequence[int],
    options: Mapping[str, Any],
    drafter: Drafter | None = None,
    index: Index | None = None,
) -> Generation:
    """Return a prompt's continuation, timed and traced.

    Call `model.generate` with `options`, through `drafter` if there is one. The text ends before a stop string.
    """
    options = dict(options)
    stock = model.get_base_model() if hasattr(model, "get_base_model") else model
    if options.get("return_dict_in_generate"):
        raise InputError("the result is a Generation, not transformers' dictionary.\nDrop return_dict_in_generate.")
    options.setdefault("prompt_lookup_num_tokens", None)
    options["return_dict_in_generate"] = False
    if stops := _stop_strings(options, model):
        criteria = [*(options.get("stopping_criteria") or ()), StopStringCriteria(tokenizer, stops)]
        options |= {"stopping_criteria": criteria, "stop_strings": None}
    if drafter and _keeps_past_outside_cache(model, stock):
        log.warning("this %s keeps its past outside a cache, so nothing is drafted.", type(model).__name__)
    elif drafter:
        options["custom_generate"] = DraftedDecoding(drafter, options.get("streamer"))
    inputs = torch.tensor([prompt], device=model.get_input_embeddings().weight.device)
    passes: list[None] = []

    def count(*_: Any) -> None:
        passes.extend([] if drafter and drafter.is_searching else [None])  # The model may be its own matcher.

    products = narrow_products(model) if isinstance(drafter, TreeDrafter) else nullcontext()
    started = time.perf_counter()
    with stock.register_forward_hook(count), products:
        ids = model.generate(input_ids=inputs, attention_mask=torch.ones_like(inputs), **options)[0].tolist()
    if isinstance(drafter, TreeDrafter):
        drafter.remember_output()
    seconds = time.perf_counter() - started

    text = _after(tokenizer, ids, len(prompt), len(ids))
    text = text[: min((text.index(stop) for stop in stops if stop in text), default=None)]
    spans = [_span(copy, tokenizer, ids, len(prompt), index) for copy in (drafter.copies if drafter else ())]
    return Generation(text, ids[len(prompt) :], len(passes), seconds, spans)


def _stop_strings(options: Mapping[str, Any], model: Any) -> list[str]:
    configs = options.get("generation_config"), model.generation_config
    given = [options.get("stop_strings"), *(getattr(config, "stop_strings", None) for config in configs)]
    stops: Any = next((each for each in given if each), [])
    return [stops] if isinstance(stops, str) else list(stops)


def _keeps_past_outside_cache(model: Any, stock: Any) -> bool:
    """True of RWKV, XLNet and Reformer, and under peft's prompt and prefix tuning."""
    prompted = getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)
    return prompted or bool({"state", "mems", "past_buckets_states"} & {*inspect.signature(stock.forward).parameters})


def _span(copy: Copy, tokenizer: Any, ids: Sequence[int], start: int, index: Index | None) -> DraftSpan:
    document = copy.document
    source = copy.source
    position = copy.source_position
    length = copy.match_length
    match = _after(tokenizer, ids, max(0, copy.position - length), copy.position)
    if source == "fuzzy" and position:
        match = _after(tokenizer, ids, max(0, position - FUZZY_SPAN), position)
    elif source == "corpus" and index:
        documents, within = index.locate(np.array([position]))
        document = documents[0].as_py()
        position = int(within[0])
    text = _after(tokenizer, ids, copy.position, copy.position + copy.accepted)
    offset = len(_after(tokenizer, ids, start, copy.position))
    copied = copy.position - start, copy.accepted, copy.drafted, text, offset
    return DraftSpan(*copied, source, length, match, document, position)


def _after(tokenizer: Any, ids: Sequence[int], start: int, stop: int) -> str:
    """Decode `ids[start:stop]` in their place: alone, SentencePiece would drop their leading space."""
    before, both, alone = (
        str(tokenizer.decode(ids[first:last], skip_special_tokens=True, clean_up_tokenization_spaces=False))
        for first, last in ((max(0, start - 2), start), (max(0, start - 2), stop), (start, stop))
    )
    return both[len(before) :] if both.startswith(before) else alone
