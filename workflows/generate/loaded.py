"""Speculative decoding with a model that the user has loaded."""

import os
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.generate.generation import Generation, continue_prompt, drafter_for
from spanwise.tasks.gim.generate.prompting import Conversation, encode_prompt
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.models.hub import from_loaded
from spanwise.tasks.models.pretrained import text_positions
from spanwise.tasks.twikers.finetune.adapter import Adapter
from spanwise.workflows.generate.config import GIM_DRAFTS
from spanwise.workflows.index import INDEX
from spanwise.workflows.sources import resolve_matcher


def speculate(
    model: Any,
    tokenizer: Any,
    prompt: str | Conversation,
    *,
    index: str | Index | None = None,
    matcher: str | None = None,
    draft: str = "gim",
    chat: bool | None = None,
    workspace: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Generation:
    """Return the continuation of a text, or of messages, as `model.generate` would give it, with GIM's drafts.

    It needs no Ray.
    model: a transformers or peft model; or what `load_adapter` returns, which puts the prompt as it was trained to.
    index, matcher: what GIM draws on besides exact matches in the context.
    draft: `gim`, or the faster `gim-tree`, which also learns from its earlier calls with this model.
    chat: whether a text is put as a user's message. Default: if the tokenizer has a chat template.
    options: those of transformers' `generate`, such as `max_new_tokens`, `do_sample`, `stop_strings` and `streamer`.
    """
    if draft not in GIM_DRAFTS:
        raise InputError(f"there is no draft {draft!r} for a loaded model.\nPass {' or '.join(GIM_DRAFTS)}.")
    encode = encode_prompt
    if isinstance(model, Adapter):
        model.stored.require_writing()
        encode = model.stored.encode_prompt
        model = model.model
    if model.config.is_encoder_decoder or not model.can_generate():
        raise InputError(
            f"a {type(model).__name__} is not a causal language model.\nLoad it with AutoModelForCausalLM."
        )
    try:
        ids = encode(tokenizer, prompt, chat)
    except ValueError as error:
        raise InputError(f"the prompt cannot be used: {error}.\nPass one text, or messages to a chat model.") from None
    # Only learned positions end abruptly. Rotary ones go on, as they do in `generate`.
    room = text_positions(model.config) - len(ids) + 1
    is_rotary = getattr(model.config.get_text_config(), "rope_parameters", None)
    if not is_rotary and room < (options.get("max_new_tokens") or 1):
        raise InputError(
            f"the prompt has {len(ids):,} tokens, which leaves the model room for {max(room, 0):,} more.\n"
            "Shorten it, or lower max_new_tokens."
        )
    corpus = Index(Workspace.at(workspace).artifacts(INDEX), index) if isinstance(index, str) else index
    fuzzy = resolve_matcher(Workspace.at(workspace), matcher, "float32")[0] if matcher else None
    for name, identity in (
        ("index", corpus and corpus.stored_tokenizer.identity),
        ("matcher", fuzzy and fuzzy.tokenizer),
    ):
        if identity:
            identity.require_same(from_loaded(tokenizer).identity, f"the {name}", "the model")
    return continue_prompt(model, tokenizer, ids, options, drafter_for(model, corpus, fuzzy, draft), corpus)
