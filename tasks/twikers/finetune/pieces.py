"""Attention over a pass that is made of pieces: the rows of several trials, or the sequences of a packed row.

Each piece attends by itself, with its own kernels. So nothing crosses between pieces, and a packed row costs the
squares of its sequences' lengths, and not the square of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from spanwise.tasks.twikers.finetune.tensors import Tensors
from spanwise.tasks.twikers.kernels.attach import kernel_attention, number_attentions
from spanwise.tasks.twikers.kernels.table import Tokens, Twikers

_IMPLEMENTATION = "twiker-pieces"


@dataclass(frozen=True)
class Piece:
    size: int  # In rows, or in positions if the pass is packed.
    tokens: Tokens | None  # None without kernels.


def pieces_of(tensors: Tensors, twikers: Twikers | None) -> list[Piece]:
    """Return the pieces of one trial's part of a pass."""
    ids = tensors.inputs["input_ids"]
    if not tensors.is_packed:
        return [Piece(len(ids), twikers and Tokens(twikers, ids, tensors.inputs["attention_mask"]))]
    sequences = ids.split(tensors.lengths, 1)
    return [Piece(each.shape[1], twikers and Tokens(twikers, each, torch.ones_like(each))) for each in sequences]


def attend_in_pieces(backbone: Any) -> None:
    """Let a backbone take the keywords `row_pieces` and `packed_pieces`. Without them it is as before."""
    number_attentions(backbone)
    backbone.set_attn_implementation(_IMPLEMENTATION)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    row_pieces: Sequence[Piece] = (),
    packed_pieces: Sequence[Piece] = (),
    **options: Any,
) -> tuple[Tensor, None]:
    has_kernels = any(each.tokens and module.twiker_layer in each.tokens.twikers.design.layers for each in row_pieces)
    if not packed_pieces and not has_kernels:
        return kernel_attention(module, query, key, value, attention_mask, **options)
    pieces = packed_pieces or row_pieces
    sizes = [piece.size for piece in pieces]
    states = [each.split(sizes, 2 if packed_pieces else 0) for each in (query, key, value)]
    outputs = []
    start = 0
    for piece, *own_states in zip(pieces, *states, strict=True):
        span = slice(start, start + piece.size)
        start = span.stop
        if attention_mask is None or (packed_pieces and piece.size <= (options.get("sliding_window") or piece.size)):
            mask = None
        else:
            mask = attention_mask[..., span, span] if packed_pieces else attention_mask[span]
        own_options = options | {"twiker_tokens": piece.tokens}
        outputs.append(kernel_attention(module, own_states[0], own_states[1], own_states[2], mask, **own_options)[0])
    return torch.cat(outputs, 1 if packed_pieces else 0), None


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
