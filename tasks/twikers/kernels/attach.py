"""Adding kernels to a stock transformers model, and saving them beside a peft adapter."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from spanwise.tasks.models.additions import Folder, backbone_of
from spanwise.tasks.twikers.kernels.attention import blended_attention
from spanwise.tasks.twikers.kernels.design import Causal, Target, Variant, design_for
from spanwise.tasks.twikers.kernels.table import Tokens, Twikers

Network = TypeVar("Network")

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
    adapter: str | None = None,
) -> Network:
    """Give a transformers or peft model a kernel for each token, in place, and return it.

    variant: `small` is size 3 on values, one kernel for all heads; `large` is size 5 on keys and values, one for each
        head; `off` changes nothing. `size`, `apply_to` and `per_head` override it.
    layers: which layers have kernels, each with a table of its own unless `share`.
    causal: what a token near the query may read. Default: `shrink`, or `none` in an encoder.
    adapter: the peft adapter that they belong to, and are switched on and off with. Default: the active one.

    The new parameters have "twiker" in their names. A peft model's `save_pretrained` and `load_adapter` cover them.
    """
    backbone = backbone_of(model)
    shape = {"size": size, "apply_to": apply_to, "per_head": per_head, "temperature": temperature}
    design = design_for(backbone.config, variant, layers=layers, share=share, causal=causal, **shape)
    if design is None:
        return model

    config = backbone.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    Twikers(design, len(backbone.get_input_embeddings().weight), heads).attach(model, adapter)
    number_attentions(backbone)
    backbone.set_attn_implementation(_IMPLEMENTATION)
    return model


def save_twikers(model: Any, folder: Folder) -> None:
    """Write a model's kernels and their design to `twikers.safetensors` in `folder`."""
    Twikers.save_from(model, folder)


def load_twikers(model: Network, folder: Folder, *, adapter: str | None = None) -> Network:
    """Give a model, or one `adapter` of it, the kernels that were saved in `folder`, in place, and return it."""
    Twikers.load_into(model, folder, add_twikers, adapter)
    return model


def number_attentions(backbone: Any) -> None:
    """Tell each attention module its layer, which not every architecture does."""
    for layer, attention in enumerate(module for module in backbone.modules() if hasattr(module, "is_causal")):
        attention.twiker_layer = layer


def kernel_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    twiker_tokens: Tokens | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Return what transformers asks of an attention function, with kernels if `twiker_tokens` has some here."""
    tokens = twiker_tokens
    layer = getattr(module, "twiker_layer", None)
    options["scaling"] = options.get("scaling") or query.shape[-1] ** -0.5

    def attend(*arguments: Tensor | None) -> Tensor:
        return sdpa_attention_forward(module, *arguments, **options)[0]

    if tokens is None or layer not in tokens.twikers.design.layers:
        return attend(query, key, value, attention_mask), None
    recent = slice(-key.shape[2], None)  # A sliding window's cache has dropped the others.
    logits = tokens.twikers(tokens.ids[:, recent], layer).to(key.device)
    segments = tokens.segments[:, recent].to(key.device)
    design = tokens.twikers.design
    return blended_attention(attend, design, logits, segments, query, key, value, attention_mask), None


AttentionInterface.register(_IMPLEMENTATION, kernel_attention)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
