"""The gate's network: from statistics of the matches to the sources' weights and the candidates' emphases.

It never sees which tokens they are, nor a raw cosine, whose scale differs from one matcher to the next.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.gim.predict.block import Block
from spanwise.tasks.gim.predict.catalogue import SOURCES, Source
from spanwise.tasks.gim.predict.mixture import FLOOR, Mixture
from spanwise.tasks.gim.predict.track_record import MEASURES

Array = Any  # NumPy's when the gate predicts, and torch's when it is fitted.

CANDIDATES = 24

_STATISTICS = 6 + MEASURES
_LARGEST_LOG_EMPHASIS = 6
_POSITION_WIDTH = 64
_CANDIDATE_WIDTHS = 48, 24

# Each layer's inputs and outputs.
_LAYERS = {
    "position": (_STATISTICS * (len(SOURCES) - 1), _POSITION_WIDTH),
    "weights": (_POSITION_WIDTH, len(SOURCES)),
    "situation": (_POSITION_WIDTH, _CANDIDATE_WIDTHS[0]),
    "candidate": (2 * len(SOURCES) + 1, _CANDIDATE_WIDTHS[0]),
    "hidden": _CANDIDATE_WIDTHS,
    "emphasis": (_CANDIDATE_WIDTHS[1], 1),
}


@dataclass(frozen=True)
class Inputs:
    """All that the network sees of some positions."""

    statistics: Array  # (positions, sources but the unigram, statistics) The first is 1 if the source found anything.
    totals: Array  # (positions, sources) The occurrences, or the sum of the weights.
    shares: Array  # (positions, candidates, sources)


def inputs_of(block: Block, unigram: Floats, sources: Sequence[Source] = SOURCES) -> tuple[Inputs, Mixture]:
    """Return the network's inputs, and the sources' even sum with its likeliest tokens as the candidates."""
    count = len(block.positions)
    evenly = np.ones((count, len(sources)))
    evenly[:, -1] = 0
    pooled = Mixture.linear(sources, block.by_source, unigram, evenly)
    candidates = pooled.leading(CANDIDATES)
    shares = pooled.shares(candidates).astype(np.float32)
    together = shares[..., :-1].sum(axis=2)
    agreement = np.einsum(
        "pcs,pc->ps", np.sqrt(shares), np.sqrt(together / together.sum(axis=1, keepdims=True).clip(1e-9))
    )

    statistics = np.zeros((count, len(sources) - 1, _STATISTICS), np.float32)
    totals = np.zeros((count, len(sources)), np.float32)
    for number, source in enumerate(sources):
        if continuations := block.by_source.get(source.name):
            # Scaled to about 1. Lengths and counts far past those of training would throw the gate off.
            totals[:, number] = continuations.totals.clip(0, 1e7)
            length = np.log1p(continuations.strength.clip(0, 256)) / 2 if source.is_exact else np.zeros(count)
            counts = np.log1p(np.stack([totals[:, number], continuations.distinct])) / 4
            found = continuations.distinct > 0
            own = found, length, *counts, continuations.top_share, agreement[:, number], block.records[source.name]
            statistics[:, number] = np.column_stack(own) * found[:, None]
    return Inputs(statistics, totals, shares), replace(
        pooled, candidates=candidates, emphases=np.ones(candidates.shape)
    )


def random_layers(random: np.random.Generator) -> dict[str, NDArray[np.float32]]:
    """Return layers to start a fit from."""
    layers = {}
    for name, (inputs, outputs) in _LAYERS.items():
        layers[f"{name}.weight"] = random.uniform(-1, 1, (inputs, outputs)).astype(np.float32) / inputs**0.5
        layers[f"{name}.bias"] = np.zeros(outputs, np.float32)
    return layers


def forward(layers: Mapping[str, Array], inputs: Inputs, arrays: ModuleType = np) -> tuple[Array, Array]:
    """Return (positions, sources) weights and (positions, candidates) emphases, under which a mixture adds up to 1.

    arrays: `numpy` or `torch`, whichever made the layers and the inputs.
    """

    def layer(name: str, values: Array) -> Array:
        return values @ layers[f"{name}.weight"] + layers[f"{name}.bias"]

    position = layer("position", inputs.statistics.reshape(len(inputs.totals), -1)).clip(min=0)
    unigram = arrays.zeros_like(inputs.totals)
    unigram[:, -1] = 1
    logits = arrays.where(inputs.totals + unigram > 0, layer("weights", position), -np.inf)
    weights = arrays.exp(logits - arrays.amax(logits, -1)[:, None])
    weights = (1 - FLOOR) * weights / weights.sum(-1)[:, None] + FLOOR * unigram

    plain = (inputs.shares * weights[:, None]).sum(-1)
    shares = arrays.log1p(1e4 * arrays.concatenate([inputs.shares, plain[..., None]], -1))
    counts = arrays.log1p(inputs.shares * inputs.totals[:, None])
    candidate = layer("candidate", arrays.concatenate([shares, counts], -1) / 4) + layer("situation", position)[:, None]
    scores = layer("emphasis", layer("hidden", candidate.clip(min=0)).clip(min=0))[..., 0]
    emphases = arrays.exp(_LARGEST_LOG_EMPHASIS * arrays.tanh(scores / _LARGEST_LOG_EMPHASIS))
    total = (1 - plain.sum(-1)).clip(min=0) + (plain * emphases).sum(-1)
    return weights / total[:, None], emphases


def mix(layers: Mapping[str, Array], block: Block, unigram: Floats) -> Mixture:
    """Return the mixture of a block's continuations."""
    inputs, pooled = inputs_of(block, unigram)
    weights, emphases = forward({name: values.astype(float) for name, values in layers.items()}, inputs)
    return replace(pooled, weights=weights, emphases=emphases)
