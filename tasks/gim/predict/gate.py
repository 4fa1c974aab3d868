"""The gate: the mixture's weights, from statistics of the matches alone. It never sees which tokens they are."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import checksum
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.tasks.gim.predict.catalogue import SOURCES, UNIGRAM
from spanwise.tasks.gim.predict.findings import Findings

FILE = "gate.safetensors"
FEATURES = 6 * UNIGRAM

# The unigram's least weight, which keeps the perplexity finite whatever the gate says.
FLOOR = 1e-4


@dataclass(frozen=True)
class Statistics:
    """The matches of each source but the unigram, at each position."""

    individual: NDArray[Any]  # (positions, sources, 4) strength, occurrences, distinct continuations, and top share.
    cross: NDArray[Any]  # (positions, sources, sources) the share that the second gives to the first's top token.

    @classmethod
    def of(cls, by_source: Mapping[str, Findings], positions: int) -> Statistics:
        """Return the statistics of the sources' findings. Those of a source that is absent are zeros."""
        individual = np.zeros((positions, UNIGRAM, 4), np.float32)
        cross = np.zeros((positions, UNIGRAM, UNIGRAM), np.float32)
        nothing = np.full(positions, -1)
        tops = np.stack(
            [by_source[s.name].top() if s.name in by_source else nothing for s in SOURCES[:UNIGRAM]], axis=1
        )
        for number, source in enumerate(SOURCES):
            if findings := by_source.get(source.name):
                cross[:, :, number] = findings.share(tops)
                # Scaled to about 1. Lengths and counts far past those of training would throw the gate off.
                strength = (
                    4 * (findings.strength - 0.75) if source.is_fuzzy else np.log1p(findings.strength.clip(0, 256)) / 2
                )
                counts = np.log1p([findings.totals.clip(0, 1e7), findings.distinct]) / 4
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
    return np.array([source.family in families for source in SOURCES[:UNIGRAM]])


@dataclass(frozen=True)
class Gate:
    """A network with one hidden layer. `data` is its weights, in half precision, as safetensors."""

    name: str
    data: bytes

    @classmethod
    def from_weights(cls, name: str, weights: Mapping[str, NDArray[Any]]) -> Gate:
        """Return the gate with these weights, by torch's names for them."""
        return cls(name, save({key: np.ascontiguousarray(value, np.float16) for key, value in weights.items()}))

    @property
    def key(self) -> str:
        """Identifies its weights."""
        return checksum(self.data)[:12]

    def parameters(self) -> dict[str, NDArray[np.float32]]:
        """Return its weights, by torch's names for them."""
        return {key: value.astype(np.float32) for key, value in load(self.data).items()}

    def weights(self, statistics: Statistics, families: Collection[str | None]) -> Floats:
        """Return (positions, sources) weights that add up to 1, and are 0 outside `families` and the unigram."""
        features, present = statistics.inputs(allowing(families))
        layers = self.parameters()
        hidden = np.maximum(features @ layers["0.weight"].T + layers["0.bias"], 0)
        logits = np.where(present, hidden @ layers["2.weight"].T + layers["2.bias"], -np.inf).astype(np.float64)
        weights: Floats = np.exp(logits - logits.max(axis=1, keepdims=True))
        weights *= (1 - FLOOR) / weights.sum(axis=1, keepdims=True)
        weights[:, UNIGRAM] += FLOOR
        return weights

    @classmethod
    def stored(cls, manifest: Manifest) -> Gate:
        """Return the gate that an artifact holds."""
        return cls(manifest.name, (manifest.parts[0].folder / FILE).read_bytes())


@cache
def default_gate() -> Gate:
    """Return the gate that ships with Spanwise."""
    return Gate("default", resources.files(__package__).joinpath(f"default_{FILE}").read_bytes())
