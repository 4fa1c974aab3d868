"""What one source of evidence found at each of several positions: a sparse distribution, traced to places."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.compiled import compiled


@dataclass(frozen=True)
class Distributions:
    """Distribution d is entries `bounds[d]:bounds[d + 1]`, sorted by token. It may be empty."""

    bounds: Ints
    tokens: Ints  # (entries,)
    shares: Floats  # (entries,) They add up to 1 in each distribution.
    places: Ints  # (entries,) Where the token stands in its strongest span.
    totals: Floats  # (distributions,) The occurrences, or the sum of the weights.
    best: Ints  # (distributions,) The entry with the largest share, or -1. Of equals, the lowest token's.

    @classmethod
    def of(cls, bounds: Ints, tokens: Ints, weights: Floats, places: Ints) -> Distributions:
        """Return the distributions with these `weights`, which are scaled in place to add up to 1."""
        totals, best = _normalise(bounds, weights)
        return cls(bounds, tokens, weights, places, totals, best)

    @classmethod
    def from_spans(cls, weights: NDArray[Any], tokens: Ints, places: Ints) -> Distributions:
        """Add up the weights (distributions, spans) of spans by the token that follows each.

        tokens, places: (distributions, spans), or (1, spans) if all have the same spans; sorted by token.
        """
        return cls.of(*_add_up(np.ascontiguousarray(weights, np.float32), tokens, places))


@dataclass(frozen=True)
class Continuations:
    """Position i has the distribution `rows[i]`, which other positions may share."""

    distributions: Distributions
    rows: Ints
    strength: NDArray[Any]  # The match's length, or the best similarity.

    @classmethod
    def each(cls, distributions: Distributions, strength: NDArray[Any]) -> Continuations:
        """Return the continuations in which each position has a distribution to itself."""
        return cls(distributions, np.arange(len(strength)), strength)

    def __getitem__(self, positions: slice | Ints) -> Continuations:
        return replace(self, rows=self.rows[positions], strength=self.strength[positions])

    @property
    def totals(self) -> Floats:
        """Each position's occurrences, or the sum of its weights."""
        return self.distributions.totals[self.rows]

    @property
    def distinct(self) -> Ints:
        """How many different tokens each position's distribution has."""
        return self.distributions.bounds[self.rows + 1] - self.distributions.bounds[self.rows]

    @property
    def top_share(self) -> Floats:
        """The probability of each position's likeliest token."""
        return np.asarray(_or(self.distributions.shares, self.distributions.best[self.rows], 0.0))

    def top(self) -> Ints:
        """Return the likeliest token at each position, or -1 where nothing was found."""
        return np.asarray(_or(self.distributions.tokens, self.distributions.best[self.rows], -1))

    def share(self, tokens: Ints) -> Floats:
        """Return the probability of each of `tokens` (positions, ...) at its position."""
        return np.asarray(_or(self.distributions.shares, self._entries(tokens), 0.0))

    def place(self, tokens: Ints) -> Ints:
        """Return where each of `tokens` (positions, ...) stands in its strongest span, or -1."""
        return np.asarray(_or(self.distributions.places, self._entries(tokens), -1))

    def add_to(self, dense: NDArray[np.float32], weights: Floats) -> None:
        """Add each position's distribution, times its weight, to `dense` (positions, vocabulary)."""
        distributions = self.distributions
        _scatter(
            distributions.bounds,
            distributions.tokens,
            distributions.shares,
            self.rows,
            np.ascontiguousarray(weights),
            dense,
        )

    def _entries(self, tokens: Ints) -> Ints:
        wanted = np.ascontiguousarray(tokens).reshape(len(self.rows), -1)
        return _find(self.distributions.bounds, self.distributions.tokens, self.rows, wanted).reshape(tokens.shape)


def _or(values: NDArray[Any], entries: Ints, missing: float) -> NDArray[Any]:
    return np.where(entries >= 0, values[entries], missing) if len(values) else np.full(entries.shape, missing)


@compiled
def _add_up(weights: NDArray[np.float32], tokens: Ints, places: Ints) -> tuple[Ints, Ints, Floats, Ints]:
    count, spans = weights.shape
    widest = 0
    for row in range(len(tokens)):
        widest = max(widest, 1 + (tokens[row, 1:] != tokens[row, :-1]).sum())
    bounds = np.zeros(count + 1, np.int64)
    sums = np.empty(count * widest, np.float64)
    kept = np.empty(count * widest, np.int64)
    where = np.empty(count * widest, np.int64)
    entry = -1
    for row in range(count):
        span_row = min(row, len(tokens) - 1)
        strongest = np.float32(0)
        for span in range(spans):
            weight = weights[row, span]
            if weight > 0:
                if entry < bounds[row] or kept[entry] != tokens[span_row, span]:
                    entry += 1
                    kept[entry] = tokens[span_row, span]
                    sums[entry] = 0
                    strongest = weight
                sums[entry] += weight
                if weight >= strongest:
                    strongest = weight
                    where[entry] = places[span_row, span]
        bounds[row + 1] = entry + 1
    return bounds, kept[: entry + 1], sums[: entry + 1], where[: entry + 1]


@compiled
def _normalise(bounds: Ints, weights: Floats) -> tuple[Floats, Ints]:
    totals = np.zeros(len(bounds) - 1)
    best = np.full(len(bounds) - 1, -1)
    for row in range(len(totals)):
        for entry in range(bounds[row], bounds[row + 1]):
            totals[row] += weights[entry]
            if best[row] < 0 or weights[entry] > weights[best[row]]:
                best[row] = entry
        for entry in range(bounds[row], bounds[row + 1]):
            weights[entry] /= totals[row]
    return totals, best


@compiled
def _find(bounds: Ints, tokens: Ints, rows: Ints, wanted: Ints) -> Ints:
    entries = np.full(wanted.shape, -1)
    for position in range(len(rows)):
        first = bounds[rows[position]]
        last = bounds[rows[position] + 1]
        for column in range(wanted.shape[1]):
            entry = first + np.searchsorted(tokens[first:last], wanted[position, column])
            if entry < last and tokens[entry] == wanted[position, column]:
                entries[position, column] = entry
    return entries


@compiled
def _scatter(
    bounds: Ints, tokens: Ints, shares: Floats, rows: Ints, weights: Floats, dense: NDArray[np.float32]
) -> None:
    for position in range(len(rows)):
        if weights[position] > 0:
            for entry in range(bounds[rows[position]], bounds[rows[position] + 1]):
                dense[position, tokens[entry]] += weights[position] * shares[entry]
