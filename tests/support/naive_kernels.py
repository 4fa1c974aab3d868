"""Kernels by their definition: a loop over queries, keys and taps, run inside an otherwise stock model."""

import copy

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

ALLOWED = {
    "shrink": lambda tap, distance: abs(tap) <= distance,
    "truncate": lambda tap, distance: tap <= distance,
    "left": lambda tap, distance: tap <= 0,
    "none": lambda tap, distance: True,
}


def blended(states, logits, j, distance, mode):
    """states: (heads, positions, width). logits: (heads or 1, taps), of the token at j, over the temperature."""
    reach = logits.shape[1] // 2
    taps = [d for d in range(-reach, reach + 1) if ALLOWED[mode](d, distance) and 0 <= j + d < states.shape[1]]
    weights = logits[:, [d + reach for d in taps]].softmax(-1)
    return (weights[:, :, None] * states[:, [j + d for d in taps]]).sum(1)


def naive_logits(stock, tables, ids, *, apply_to, causal, temperature=0.4):
    """Run one unpadded sequence. `tables` maps a layer to its logits, (vocabulary, targets, heads, taps)."""
    model = copy.deepcopy(stock)
    layers = iter(range(100))

    def attention(module, query, key, value, mask, scaling, **_):
        table = tables.get(next(layers))
        group = query.shape[1] // key.shape[1]

        def seen(states, target, other, i, j):
            if table is None or apply_to == other:
                return states[0, :, j]
            return blended(states[0], table[ids[j], target] / temperature, j, i - j, causal)

        rows = []
        for i in range(len(ids)):
            visible = [j for j in range(len(ids)) if mask is None or mask[0, 0, i, j] == 0]
            keys = torch.stack([seen(key, 0, "values", i, j) for j in visible], 1).repeat_interleave(group, 0)
            values = torch.stack([seen(value, -1, "keys", i, j) for j in visible], 1).repeat_interleave(group, 0)
            weights = ((keys * query[0, :, i, None]).sum(-1) * scaling).softmax(-1)
            rows.append((weights[:, :, None] * values).sum(1))
        return torch.stack(rows)[None], None

    AttentionInterface.register("naive", attention)
    AttentionMaskInterface.register("naive", eager_mask)
    model.set_attn_implementation("naive")
    return model(ids[None]).logits[0]
