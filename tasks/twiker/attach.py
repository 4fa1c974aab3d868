"""Adding kernels to a stock transformers model, and saving them beside a peft adapter."""

from __future__ import annotations

import inspect
import json
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from spanwise.storage.errors import InputError
from spanwise.storage.location import Location
from spanwise.storage.versions import FORMAT_VERSIONS, require_readable
from spanwise.tasks.twiker.attention import blended_attention
from spanwise.tasks.twiker.design import Causal, Target, Variant, design_for
from spanwise.tasks.twiker.table import Twikers
from spanwise.tasks.twiker.tokens import Tokens, find_tokens

Network = TypeVar("Network")

FILE = "twikers.safetensors"

_IMPLEMENTATION = "twiker"


def add_twikers(
    model: Network,
    variant: Variant = "small",
    *,
    size: int | None = None,
    apply_to: Target | None = None,
    per_head: bool | None = None,
    layers: Sequence[int] | Literal["all"] = (0,),
    share: bool = False,
    causal: Causal | None = None,
    temperature: float = 0.4,
) -> Network:
    """Give a transformers or peft model a kernel for each token, in place, and return it.

    variant: `small` is size 3 on values, one kernel for all heads; `large` is size 5 on keys and values, one for each
        head; `off` changes nothing. `size`, `apply_to` and `per_head` override it.
    layers: which layers have kernels, each with a table of its own unless `share`.
    causal: what a token near the query may read. Default: `shrink`, or `none` in an encoder.

    The new parameters have "twiker" in their names. A peft model's `save_pretrained` and `load_adapter` cover them.
    """
    backbone = _backbone(model)
    shape = {"size": size, "apply_to": apply_to, "per_head": per_head, "temperature": temperature}
    design = design_for(backbone.config, variant, layers=layers, share=share, causal=causal, **shape)
    if design is None:
        return model
    if hasattr(backbone, "twikers"):
        raise InputError("this model has kernels already.\nLoad it afresh to give it others.")

    config, embeddings = backbone.config, backbone.get_input_embeddings().weight
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    attentions = [module for module in backbone.modules() if hasattr(module, "is_causal")]
    for layer in design.layers:
        attentions[layer].twiker_layer = layer
    backbone.twikers = Twikers(design, len(embeddings), heads).to(embeddings.device)
    backbone.twikers.awaits_peft = not _has_lora(backbone)
    backbone.set_attn_implementation(_IMPLEMENTATION)
    # Not a pre-hook, because peft calls `forward` directly.
    backbone.forward = update_wrapper(partial(_forward, backbone, backbone.forward), backbone.forward)
    if not isinstance(model, PreTrainedModel):
        model.save_pretrained = partial(_save_with_adapter, model)  # type: ignore[attr-defined]
        model.load_adapter = partial(_load_with_adapter, model)  # type: ignore[attr-defined]
    return model


def twikers_of(model: Any) -> Twikers | None:
    return getattr(_backbone(model), "twikers", None)


def save_twikers(model: Any, folder: str | os.PathLike[str]) -> None:
    """Write a model's kernels and their design to `twikers.safetensors` in `folder`."""
    twikers = twikers_of(model)
    if twikers is None:
        raise InputError("this model has no kernels to save.\nCall `add_twikers` first.")
    Path(folder).mkdir(parents=True, exist_ok=True)
    about = json.dumps({"format_version": FORMAT_VERSIONS["twikers"], "design": asdict(twikers.design)})
    tables = {f"tables.{number}": table.detach().cpu() for number, table in enumerate(twikers.tables)}
    save_file(tables, Path(folder, FILE), {"spanwise": about})


def load_twikers(model: Network, folder: str | os.PathLike[str]) -> Network:
    """Give a model the kernels that were saved in `folder`, in place, and return it."""
    file = Path(folder, FILE)
    try:
        with safe_open(file, "pt") as opened:
            about, tables = json.loads(opened.metadata()["spanwise"]), load_file(file)
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{file} holds no kernels ({error}).\nPass a folder in which some were saved.") from None
    require_readable("twikers", about["format_version"], Location.parse(file))
    twikers = twikers_of(model) or twikers_of(add_twikers(model, **about["design"]))
    assert twikers
    fits = twikers.tables[0].shape == tables["tables.0"].shape
    if not fits or twikers.design != design_for(_backbone(model).config, "small", **about["design"]):
        raise InputError(f"the kernels in {file} are for another model or design.\nLoad them into their base model.")
    twikers.load_state_dict(tables)
    return model


def _backbone(model: Any) -> Any:
    stock = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(stock, PreTrainedModel):
        raise InputError(f"kernels cannot be added to a {type(model).__name__}.\nPass a transformers or peft model.")
    return stock.base_model


def _save_with_adapter(model: Any, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
    type(model).save_pretrained(model, save_directory, *args, **kwargs)
    if kwargs.get("is_main_process", True):
        save_twikers(model, save_directory)


def _load_with_adapter(model: Any, model_id: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
    """This is how the transformers `Trainer` resumes."""
    loaded = type(model).load_adapter(model, model_id, *args, **kwargs)
    if Path(model_id, FILE).is_file():
        load_twikers(model, model_id)
    return loaded


def _has_lora(backbone: Any) -> bool:
    return any(hasattr(module, "base_layer") for module in backbone.modules())


def _forward(backbone: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The tokens travel as a keyword, so that a checkpointed layer gets them again when it reruns."""
    _thaw(backbone)
    kwargs = dict(zip(inspect.signature(forward).parameters, args, strict=False)) | kwargs
    tokens = find_tokens(backbone, kwargs)
    return forward(**kwargs, twiker_tokens=tokens)


def _thaw(backbone: Any) -> None:
    """peft freezes all that it finds. Left so, the kernels would never move, and nothing would say why."""
    twikers = backbone.twikers
    if twikers.awaits_peft and torch.is_grad_enabled() and not twikers.tables[0].requires_grad and _has_lora(backbone):
        twikers.requires_grad_().awaits_peft = False
        warnings.warn(
            "peft froze the kernels. They are trainable again, but an optimiser made earlier may lack them, and "
            "`save_pretrained` leaves them out. Call `add_twikers` after `get_peft_model`.",
            stacklevel=2,
        )


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    twiker_tokens: Tokens | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    tokens, layer = twiker_tokens, getattr(module, "twiker_layer", None)
    options["scaling"] = options.get("scaling") or query.shape[-1] ** -0.5

    def attend(*arguments: Tensor | None) -> Tensor:
        return sdpa_attention_forward(module, *arguments, **options)[0]

    if layer is None or tokens is None:
        return attend(query, key, value, attention_mask), None
    recent = slice(-key.shape[2], None)  # A sliding window's cache has dropped the others.
    logits = tokens.twikers(tokens.ids[:, recent], layer).to(key.device)
    segments, design = tokens.segments[:, recent].to(key.device), tokens.twikers.design
    return blended_attention(attend, design, logits, segments, query, key, value, attention_mask), None


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
