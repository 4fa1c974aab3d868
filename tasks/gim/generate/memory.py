"""What drafting learns of one model, and keeps from one text to the next. It decides speed, and never a token."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.generate.policy import Costs, ExpiringCosts
from spanwise.tasks.gim.generate.votes import Vote

TOP_TOKENS = 8
LONGEST_KEY = 3
# How much the newest sighting of a key counts, once it has been seen often.
_LEAST_UPDATE = 0.1
_MOST_KEYS = 2**17
# They are scanned for each drafted token.
_MOST_OUTPUT_TOKENS = 2**16


class TopTokens:
    """The model's likeliest next tokens after the last 0 to 3 tokens of each row that it has verified.

    Rejected rows count too, as in Token Recycling (Luo et al. 2024). The keys that were seen longest ago are dropped.
    """

    def __init__(self, capacity: int = _MOST_KEYS) -> None:
        self._capacity = capacity
        self._table: OrderedDict[tuple[int, ...], tuple[int, dict[int, float]]] = OrderedDict()

    def add(self, text: Sequence[int], probabilities: dict[int, float]) -> None:
        """Average the model's `probabilities` after `text` into those known."""
        for key in _keys(text):
            count, known = self._table.pop(key, (0, {}))
            update = max(1 / (count + 1), _LEAST_UPDATE)
            mean = Counter({token: (1 - update) * each for token, each in known.items()})
            mean.update({token: update * each for token, each in probabilities.items()})
            self._table[key] = count + 1, dict(mean.most_common(TOP_TOKENS))
            if len(self._table) > self._capacity:
                self._table.popitem(last=False)

    def votes(self, text: Sequence[int]) -> list[Vote]:
        """Return a vote for each top token, under each key that ends `text`."""
        return [
            Vote(token, probability, "model", len(key))
            for key in _keys(text)
            for token, probability in self._table.get(key, (0, {}))[1].items()
        ]


class Outputs:
    """Finished outputs by name, the oldest first. `tokens` has each of them, and then -1."""

    def __init__(self, outputs: Sequence[tuple[str | None, Ints]] = ()) -> None:
        self._outputs = outputs
        self._starts = list(accumulate((len(tokens) for _, tokens in outputs), initial=0))
        self.tokens = np.concatenate([np.empty(0, np.int64), *(tokens for _, tokens in outputs)])

    def with_output(self, name: str | None, tokens: Sequence[int], capacity: int = _MOST_OUTPUT_TOKENS) -> Outputs:
        """Return these outputs and one more, less the oldest if they would pass `capacity` tokens."""
        excess = len(self.tokens) + len(tokens) - capacity
        kept = self._outputs[bisect_right(self._starts, excess) :]
        return Outputs([*kept, (name, np.array([*tokens, -1], np.int64))])

    def locate(self, position: int) -> tuple[str | None, int]:
        """Return the name of the output at a position of `tokens`, and the position within it."""
        number = bisect_right(self._starts, position) - 1
        return self._outputs[number][0], position - self._starts[number]


@dataclass
class Memory:
    """All that `gim-tree` keeps of one model."""

    costs: Costs = field(default_factory=ExpiringCosts)
    top_tokens: TopTokens = field(default_factory=TopTokens)
    outputs: Outputs = field(default_factory=Outputs)
    texts: int = 0  # How many it has learned from, to their end.


def _keys(text: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(text[len(text) - length :]) for length in range(min(len(text), LONGEST_KEY) + 1)]
