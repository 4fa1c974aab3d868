"""The gate, which mixes the sources from statistics of their matches alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import checksum
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.tasks.gim.predict import classic_gate, network
from spanwise.tasks.gim.predict.block import Block
from spanwise.tasks.gim.predict.catalogue import CLASSIC_SOURCES, SOURCES, Family
from spanwise.tasks.gim.predict.mixture import Mixture

FILE = "gate.safetensors"


@dataclass(frozen=True)
class Gate:
    """`data` is a network's weights, in half precision, as safetensors."""

    name: str
    data: bytes

    @classmethod
    def from_weights(cls, name: str, weights: Mapping[str, NDArray[Any]]) -> Gate:
        """Return the gate with these weights, by their layers' names."""
        return cls(name, save({key: np.ascontiguousarray(value, np.float16) for key, value in weights.items()}))

    @classmethod
    def stored(cls, manifest: Manifest) -> Gate:
        """Return the gate that an artifact holds."""
        return cls(manifest.name, (manifest.parts[0].folder / FILE).read_bytes())

    @property
    def key(self) -> str:
        """Identifies its weights."""
        return checksum(self.data)[:12]

    @cached_property
    def is_classic(self) -> bool:
        """Whether it is of format version 1: it weighs fewer sources, keeps no track record and emphasises nothing."""
        return "0.weight" in self.parameters()

    def parameters(self) -> dict[str, NDArray[np.float32]]:
        """Return its weights, by their layers' names."""
        return {key: value.astype(np.float32) for key, value in load(self.data).items()}

    def source_names(self, families: Collection[Family]) -> list[str]:
        """Return the names of the sources of `families` that it mixes."""
        return [
            source.name for source in (CLASSIC_SOURCES if self.is_classic else SOURCES) if source.family in families
        ]

    def mix(self, block: Block, unigram: Floats) -> Mixture:
        """Return the mixture of the unigram and the sources that were asked in `block`."""
        mix = classic_gate.mix if self.is_classic else network.mix
        return mix(self.parameters(), block, unigram)


@cache
def default_gate(classic: bool = False) -> Gate:
    """Return one of the two gates that ship with Spanwise."""
    name = "classic" if classic else "default"
    return Gate(name, resources.files(__package__).joinpath(f"{name}_{FILE}").read_bytes())
