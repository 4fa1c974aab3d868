"""Weighted sums of the sources' distributions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.compiled import compiled
from spanwise.tasks.gim.predict.catalogue import Source
from spanwise.tasks.gim.predict.continuations import Continuations

# The unigram's least weight, which keeps the perplexity finite whatever a gate says.
FLOOR = 1e-4

# This many whole distributions stay in the processor's cache.
_DENSE_ROWS = 32


@dataclass(frozen=True)
class Mixture:
    """At each position, p(token) = emphasis(token) * the sum over the sources of weight * share(token).

    The emphasis is 1 but for the `candidates`, and the weights are such that p adds up to 1.
    """

    sources: Sequence[Source]  # The unigram is last.
    continuations: Mapping[str, Continuations]  # By the sources' names. One that was not asked has none.
    unigram: Floats
    weights: Floats  # (positions, sources)
    candidates: Ints  # (positions, candidates) tokens, or -1.
    emphases: Floats  # (positions, candidates)

    @classmethod
    def linear(
        cls, sources: Sequence[Source], continuations: Mapping[str, Continuations], unigram: Floats, weights: Floats
    ) -> Mixture:
        """Return the mixture that emphasises no token."""
        return cls(sources, continuations, unigram, weights, np.empty((len(weights), 0), np.int64), weights[:, :0])

    def scaled(self, factor: float) -> Mixture:
        """Return this mixture with every probability multiplied by `factor`."""
        return replace(self, weights=self.weights * factor)

    def shares(self, tokens: Ints) -> Floats:
        """Return (positions, ..., sources): what each source gives to `tokens` (positions, ...), and 0 to -1."""
        nothing = np.zeros(tokens.shape)
        found = (self.continuations.get(source.name) for source in self.sources[:-1])
        by_source = [continuations.share(tokens) if continuations else nothing for continuations in found]
        return np.stack([*by_source, self.unigram[tokens] * (tokens >= 0)], axis=-1)

    def emphasis(self, tokens: Ints) -> Floats:
        """Return the factor on the probability of each position's token."""
        return np.asarray(np.where(self.candidates == tokens[:, None], self.emphases, 1).prod(axis=1))

    def contributions(self, tokens: Ints) -> Floats:
        """Return (positions, sources): each source's part of the probability of the position's token."""
        return self.weights * self.shares(tokens) * self.emphasis(tokens)[:, None]

    def source_totals(self) -> Floats:
        """Return (positions, sources): each source's part of the probability of all tokens."""
        return np.asarray(self.weights * (1 + np.einsum("pc,pcs->ps", self.emphases - 1, self.shares(self.candidates))))

    def dense(self) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """Yield a few positions at a time, with their (positions, vocabulary) probabilities."""
        unigram = self.unigram.astype(np.float32)
        for first in range(0, len(self.weights), _DENSE_ROWS):
            rows = slice(first, first + _DENSE_ROWS)
            dense = np.multiply.outer(self.weights[rows, -1].astype(np.float32), unigram)
            for source, weights in zip(self.sources, self.weights[rows].T, strict=True):
                if source.name in self.continuations:
                    self.continuations[source.name][rows].add_to(dense, weights)
            chosen = np.nonzero(self.candidates[rows] >= 0)
            dense[chosen[0], self.candidates[rows][chosen]] *= self.emphases[rows][chosen]
            yield rows, dense

    def likeliest(self) -> Ints:
        """Return the token with the most probability at each position."""
        return np.concatenate([dense.argmax(axis=1) for _, dense in self.dense()])

    def leading(self, count: int) -> Ints:
        """Return (positions, count): the likeliest tokens, best first and of equals the lowest, and then -1."""
        return np.concatenate([_largest(dense, count) for _, dense in self.dense()])


@compiled
def _largest(dense: NDArray[np.float32], count: int) -> Ints:
    tokens = np.full((len(dense), count), -1)
    for row in range(len(dense)):
        values = np.zeros(count, np.float32)
        least = np.float32(0)
        for token, value in enumerate(dense[row]):
            if value > least:
                slot = count - 1
                while slot and values[slot - 1] < value:
                    values[slot] = values[slot - 1]
                    tokens[row, slot] = tokens[row, slot - 1]
                    slot -= 1
                values[slot] = value
                tokens[row, slot] = token
                least = values[-1]
    return tokens
