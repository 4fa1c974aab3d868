"""Attention over blended keys and values, as one fused call.

A position that lies `lags` or more before the query uses its whole kernel, which is an ordinary convolution. The
nearer ones are blended otherwise for each query, so no row of keys can hold them. They get a channel each instead:

    query i   [ q_i | q_i . near_key(i, 0), q_i . near_key(i, 1), ... ]
    slot r    [  0  | one-hot r ]        as key and as value, for r < lags
    slot m    [ far(m - lags) | 0 ]      for m >= lags

Under an ordinary causal mask, query i sees slots 0 to i: its near logits and its far keys, in one softmax. The extra
channels of the output are then the weights of the near values. No mask is added, so memory stays linear in the length.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from spanwise.tasks.twikers.kernels.design import Design

# Query, key, value and mask, to an output of shape (batch, queries, heads, width).
Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]

_FUSED_WIDTH = 8  # CUDA's fused attention needs a head's width to be a multiple of this.


@dataclass(frozen=True)
class _Blend:
    """Keys or values with their kernels, each padded by `margin` positions on both sides."""

    design: Design
    states: Tensor  # (batch, heads, positions, width)
    logits: Tensor | None  # (batch, heads or 1, positions, taps), or None to leave the states as they are.
    segments: Tensor  # (batch, 1, positions, 1)

    @classmethod
    def of(cls, design: Design, states: Tensor, logits: Tensor | None, segments: Tensor) -> _Blend:
        margins = 0, 0, design.size, design.size
        logits = None if logits is None else pad(logits, margins)
        return cls(design, pad(states, margins), logits, pad(segments[:, None, :, None], margins))

    def last(self, count: int, lag: int | None = None) -> Tensor:
        """Blend the last `count` positions as seen from afar; or, for each of them, the position `lag` before it."""

        def at(tensor: Tensor, offset: int) -> Tensor:
            return tensor.narrow(2, tensor.shape[2] - self.design.size - count - (lag or 0) + offset, count)

        taps = self.design.taps(lag)
        centre = self.design.reach
        if self.logits is None or len(taps) == 1:
            return at(self.states, 0)
        forbidden = torch.cat([at(self.segments, tap) != at(self.segments, 0) for tap in taps], -1)
        logits = at(self.logits, 0)[..., centre + taps.start : centre + taps.stop]
        weights = logits.masked_fill(forbidden, -torch.inf).softmax(-1).split(1, -1)
        blended = weights[0] * at(self.states, taps[0])
        for weight, tap in zip(weights[1:], taps[1:], strict=True):
            blended = blended.addcmul(weight, at(self.states, tap))
        return blended.to(self.states.dtype)


def blended_attention(
    attend: Attend,
    design: Design,
    logits: Tensor,
    segments: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
) -> Tensor:
    """Return attention's output, (batch, queries, heads, width). The queries are the last of the positions.

    logits: (targets, batch, key heads or 1, positions, taps).
    segments: (batch, positions); a tap reads only its own segment, and padding's is 0.
    query: (batch, heads, queries, width). key, value: (batch, key heads, positions, width).
    mask: (batch, 1, queries, positions), true where a query may look; None for no padding.
    """
    keys = _Blend.of(design, key, None if design.apply_to == "values" else logits[0], segments)
    values = _Blend.of(design, value, None if design.apply_to == "keys" else logits[-1], segments)
    queries, width = query.shape[2:]
    positions = key.shape[2]
    lags = min(design.lags, positions)
    if not lags:
        return attend(query, keys.last(positions), values.last(positions), mask)

    extra = lags + -(width + lags) % _FUSED_WIDTH
    one_hot = pad(torch.eye(lags, extra, dtype=value.dtype, device=value.device), (width, 0))
    slots = [
        torch.cat([one_hot.expand(*key.shape[:2], -1, -1), pad(blend.last(positions), (0, extra, 0, -lags))], 2)
        for blend in (keys, values)
    ]
    grouped = query.unflatten(1, (key.shape[1], -1))  # (batch, key heads, group, queries, width)
    near = [(grouped * keys.last(queries, lag)[:, :, None].float()).sum(-1, keepdim=True) for lag in range(lags)]
    widened = torch.cat([query, pad(torch.cat(near, -1).flatten(1, 2).to(query.dtype), (0, extra - lags))], -1)

    attended = attend(widened, slots[0], slots[1], None if mask is None else _slot_mask(mask, lags))
    output, *weights, _ = attended.unflatten(2, (key.shape[1], -1)).split([width, *[1] * lags, extra - lags], -1)
    for lag, weight in enumerate(weights):
        output = output.addcmul(weight, values.last(queries, lag).transpose(1, 2)[:, :, :, None])
    return output.flatten(2, 3).to(attended.dtype).contiguous()


def _slot_mask(mask: Tensor, lags: int) -> Tensor:
    """Turn a mask over positions into one over slots."""
    queries, positions = mask.shape[2:]
    query_position = torch.arange(positions - queries, positions, device=mask.device)[:, None]
    slot = torch.arange(positions, device=mask.device)
    position = torch.where(slot < lags, query_position - slot, slot - lags).clamp(min=0)
    return mask.gather(-1, position.expand_as(mask)) & (slot <= query_position)
