"""What a text model and a vision model have in common: from a sample to a state for each of its tokens."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import key_fields
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.tasks.models.devices import PassSize, as_inputs
from spanwise.tasks.models.pretrained import Pretrained

if TYPE_CHECKING:
    from spanwise.tasks.models.blocks import Blocks

# On a CPU, larger batches are no faster and only take more padding.
_POSITIONS_ON_A_CPU = 640


@dataclass(frozen=True)
class Window:
    """One sequence for the model. `rows` are the positions in it of the sample's own tokens."""

    inputs: dict[str, np.ndarray]
    rows: Ints
    length: int


@dataclass(frozen=True)
class Tokenised:
    """places: (tokens, 2) characters `[start, end)`, or (tokens, 4) pixels: left, top, right, bottom."""

    windows: list[Window]
    places: Ints
    grid: tuple[int, int] | None = None  # The rows and columns of an image's patches.


@dataclass(frozen=True)
class Embedded:
    """One batch of windows. `tokens` count through all the samples, and `states` has a row for each, by layer."""

    tokens: Ints
    states: dict[int, Tensor]
    samples: Ints  # The sample of each window.
    first: dict[int, Tensor]  # Each window's state at its first position.


@dataclass(frozen=True)
class Encoder(ABC):
    """Small enough to send to a worker, which loads the weights once."""

    model: Pretrained
    depth: int
    width: int
    has_cls: bool

    @property
    def key(self) -> object:
        """All that decides a sample's states."""
        return self.model, key_fields(self)

    @abstractmethod
    def tokenise(self, sample: Sample) -> Tokenised:
        """Return a sample's windows, and where each of its tokens lies."""

    @abstractmethod
    def token_labels(self, sample: Sample, places: Ints, concept: str) -> np.ndarray:
        """Return whether each token touches one of the sample's spans or masks of `concept`."""

    @abstractmethod
    def blank(self, window: Window) -> Window:
        """Return the window with each of the sample's tokens replaced by one that says nothing."""

    @abstractmethod
    def collate(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Return the model's inputs for one batch of windows."""

    @abstractmethod
    def load_network(self) -> Any:
        """Return the part of the model that gives the states."""

    def forward(self, windows: Sequence[Window], layers: Sequence[int], edit: Any = None) -> dict[int, Tensor]:
        """Return (windows, positions, width) for each of `layers`. The model runs only as far as the deepest."""
        blocks = _blocks(self)
        inputs = {name: torch.from_numpy(array) for name, array in self.collate(windows).items()}
        return blocks.states(as_inputs(blocks.network, inputs), layers, edit)

    def embed(self, samples: Sequence[Tokenised], layers: Sequence[int]) -> Iterator[Embedded]:
        """Yield the states of all the windows of `samples`. Windows of like length share a batch, in any order."""
        windows = [window for sample in samples for window in sample.windows]
        owners = np.repeat(np.arange(len(samples)), [len(sample.windows) for sample in samples])
        starts = np.cumsum([0, *(len(window.rows) for window in windows)])
        queue = np.argsort([-window.length for window in windows], kind="stable")

        @torch.inference_mode()
        def read_first(tokens: int) -> tuple[int, dict[int, Tensor]]:
            first = queue[: max(1, tokens // windows[queue[0]].length)]
            return len(first), self.forward([windows[number] for number in first], layers)

        while len(queue):
            count, by_layer = pass_size(self).run(read_first)
            chosen, queue = np.split(queue, [count])
            batch = [windows[number] for number in chosen]
            within = np.repeat(np.arange(len(batch)), [len(window.rows) for window in batch])
            rows = np.concatenate([window.rows for window in batch])
            yield Embedded(
                np.concatenate([np.arange(starts[number], starts[number + 1]) for number in chosen]),
                {layer: self._finite(states[within, rows].float(), layer) for layer, states in by_layer.items()},
                owners[chosen],
                {layer: states[:, 0].float() for layer, states in by_layer.items()},
            )

    def _finite(self, states: Tensor, layer: int) -> Tensor:
        if not states.sum().isfinite():
            raise InputError(
                f"layer {layer} of {self.model.name!r} is not finite in {self.model.dtype}.\nPass --dtype float32."
            )
        return states

    def choose_layers(self, wanted: Sequence[int | str], most: int = 6) -> list[int]:
        """Return the `wanted` layers in order; or with none, a few that are spread evenly, up to the last."""
        wanted = [layer for each in wanted for layer in (range(1, self.depth + 1) if each == "all" else [each])]
        if beyond := [layer for layer in map(int, wanted) if not -self.depth - 1 <= layer <= self.depth]:
            raise InputError(f"{self.model.name!r} has no layer {beyond[0]}.\nChoose from 0 to {self.depth}.")
        spread = (-(-self.depth * step // most) for step in range(1, most + 1))
        return sorted({int(layer) % (self.depth + 1) for layer in wanted or spread})


@lru_cache(maxsize=2)
def pass_size(encoder: Encoder, *, gradients: bool = False) -> PassSize:
    """Return how many positions the encoder reads at once in this process."""
    return PassSize.of(_blocks(encoder).network, _POSITIONS_ON_A_CPU, gradients=gradients)


@lru_cache(maxsize=1)
def _blocks(encoder: Encoder) -> Blocks:
    from spanwise.tasks.models.blocks import Blocks

    return Blocks(encoder.load_network().eval().requires_grad_(False))
