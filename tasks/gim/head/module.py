"""The head: at each position, the mean state of the tokens that followed the longest matches in the context."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from spanwise.tasks.models.additions import Addition, active_addition
from spanwise.tasks.models.past import Past

# Adam moves every parameter at one pace. This brings a gain to a few logits within a hundred steps at a rate of 1e-3.
_GAIN_PACE = 30
_PAIRS_AT_ONCE = 1 << 24


class GimHead(Addition):
    """Adds `gain[length] * embedding + projection([embedding, state])` to the model's last hidden state.

    `embedding` and `state` are means over the matches' next tokens, of their input embeddings and last hidden states,
    each scaled to unit length. Where embeddings are tied, the first term raises just those tokens' logits.

    Without `matching` it is a control: `embedding` and `state` are the position's own, and `length` is 0.
    """

    kind = "gim_head"
    noun = "a GIM head"
    adder = "add_gim_head"

    def __init__(self, width: int, longest_match: int, matching: bool = True) -> None:
        super().__init__()
        self.longest_match = longest_match
        self.matching = matching
        self.gains = nn.Parameter(torch.zeros(longest_match + 1, dtype=torch.float32))
        self.projection = nn.Parameter(torch.zeros(width, 2 * width, dtype=torch.float32))

    def settings(self) -> dict[str, Any]:
        """Return the arguments of `add_gim_head` that make such a head."""
        return {"longest_match": self.longest_match} | ({} if self.matching else {"matching": False})

    def around(self, backbone: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Return the backbone's outputs, with the head's term added to the last hidden state."""
        past = Past(backbone, arguments, self.noun, slot=int(active_addition(backbone, "twikers") is not None))
        outputs = forward(**arguments)
        hidden = outputs[0]
        parts = backbone.get_input_embeddings()(past.ids), hidden
        units = torch.cat([functional.normalize(part.to(self.gains), dim=-1) for part in parts], -1)
        ids, remembered = past.remember(units)
        ids = ids.to(units.device)
        if self.matching:
            hidden = hidden + self(ids, past.segments(ids), remembered, hidden.shape[1]).to(hidden)
        else:
            hidden = hidden + self._term(units, self.gains[0]).to(hidden)
        if isinstance(outputs, tuple):
            return hidden, *outputs[1:]
        outputs["last_hidden_state"] = hidden
        return outputs

    def forward(self, ids: Tensor, segments: Tensor, units: Tensor, count: int) -> Tensor:
        """Return (batch, count, width) for the last `count` positions of `ids`."""
        total = ids.shape[1]
        parts = []
        for queries in torch.arange(total - count, total, device=ids.device).split(
            max(1, _PAIRS_AT_ONCE // ids.numel())
        ):
            lengths = match_lengths(ids, segments, queries, self.longest_match)
            longest = lengths.amax(-1, keepdim=True)
            followers = (lengths == longest) & (longest > 0)
            mean = (followers / followers.sum(-1, keepdim=True).clamp(min=1)).to(units.dtype) @ units
            parts.append(self._term(mean, self.gains[longest.long()]))
        return torch.cat(parts, 1)

    def _term(self, units: Tensor, gains: Tensor) -> Tensor:
        return _GAIN_PACE * gains * units[..., : len(self.projection)] + functional.linear(units, self.projection)


def match_lengths(ids: Tensor, segments: Tensor, queries: Tensor, longest: int) -> Tensor:
    """Return (batch, queries, positions): how many tokens before a position are those that end with the query.

    It is 0 for a position after the query, and for padding or another packed sequence.
    """
    keys = torch.where(segments > 0, segments << 32 | ids, -1)
    earlier = torch.arange(ids.shape[1], device=ids.device) <= queries[:, None]
    alive = earlier & (segments[:, None] == segments[:, queries, None])
    lengths = torch.zeros_like(alive, dtype=torch.uint8)
    # The two sides are padded with different values, so that nothing matches before the start.
    query_keys, earlier_keys = (functional.pad(keys, (longest, 0), value=value) for value in (-1, -2))
    earlier_keys = earlier_keys.where(earlier_keys != -1, -2)
    for back in range(longest):
        before = earlier_keys[:, longest - back - 1 :][:, : ids.shape[1]]
        alive = alive & (query_keys[:, queries + longest - back, None] == before[:, None])
        lengths += alive
    return lengths
