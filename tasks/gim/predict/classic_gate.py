"""The network of a classic gate: one hidden layer, from statistics of the matches to the sources' weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.gim.predict.block import Block
from spanwise.tasks.gim.predict.catalogue import CLASSIC_SOURCES, FAMILIES
from spanwise.tasks.gim.predict.continuations import Continuations
from spanwise.tasks.gim.predict.mixture import FLOOR, Mixture

_MATCHING = len(CLASSIC_SOURCES) - 1  # All the sources but the unigram.
FEATURES = 6 * _MATCHING


@dataclass(frozen=True)
class Statistics:
    """The matches of each source but the unigram, at each position."""

    individual: NDArray[Any]  # (positions, sources, 4) strength, occurrences, distinct continuations, and top share.
    cross: NDArray[Any]  # (positions, sources, sources) the share that the second gives to the first's top token.

    @classmethod
    def of(cls, by_source: Mapping[str, Continuations], positions: int) -> Statistics:
        """Return the statistics of the sources' continuations. Those of a source that is absent are zeros."""
        individual = np.zeros((positions, _MATCHING, 4), np.float32)
        cross = np.zeros((positions, _MATCHING, _MATCHING), np.float32)
        nothing = np.full(positions, -1)
        tops = np.stack(
            [by_source[s.name].top() if s.name in by_source else nothing for s in CLASSIC_SOURCES[:_MATCHING]], axis=1
        )
        for number, source in enumerate(CLASSIC_SOURCES):
            if continuations := by_source.get(source.name):
                cross[:, :, number] = continuations.share(tops)
                # Scaled to about 1. Lengths and counts far past those of training would throw the gate off.
                strength = (
                    4 * (continuations.strength - 0.75)
                    if source.is_fuzzy
                    else np.log1p(continuations.strength.clip(0, 256)) / 2
                )
                counts = np.log1p([continuations.totals.clip(0, 1e7), continuations.distinct]) / 4
                individual[:, number] = np.column_stack([strength, *counts, cross[:, number, number]])
        return cls(individual, cross)

    def inputs(self, allowed: NDArray[np.bool_]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return the gate's features, and which sources may have weight, as if only those `allowed` had been asked."""
        present = (self.individual[..., 3] > 0) & allowed
        support = np.einsum("pst,pt->ps", self.cross, present.astype(np.float32)) - self.individual[..., 3]
        agreement = support / np.maximum(present.sum(axis=1, keepdims=True) - 1, 1)
        features = np.dstack([present, self.individual, 2 * agreement]).astype(np.float32) * present[..., None]
        return features.reshape(-1, FEATURES), np.column_stack([present, np.ones(len(present), bool)])


def allowing(families: Collection[str | None]) -> NDArray[np.bool_]:
    """Return whether each source but the unigram is in one of `families`."""
    return np.array([source.family in families for source in CLASSIC_SOURCES[:_MATCHING]])


def mix(layers: Mapping[str, NDArray[np.float32]], block: Block, unigram: Floats) -> Mixture:
    """Return the mixture of a block's continuations."""
    features, present = Statistics.of(block.by_source, len(block.positions)).inputs(allowing(FAMILIES))
    hidden = np.maximum(features @ layers["0.weight"].T + layers["0.bias"], 0)
    logits = np.where(present, hidden @ layers["2.weight"].T + layers["2.bias"], -np.inf).astype(np.float64)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights *= (1 - FLOOR) / weights.sum(axis=1, keepdims=True)
    weights[:, -1] += FLOOR
    return Mixture.linear(CLASSIC_SOURCES, block.by_source, unigram, weights)
