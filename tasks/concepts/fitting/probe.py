"""Concept vectors at one layer, and the scores that they give to states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional

from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.stream import Block
from spanwise.tasks.models.devices import device

FILE = "probes.safetensors"


@dataclass(frozen=True)
class Scaling:
    """z = (h - centre) / radius"""

    centre: Tensor
    radius: Tensor

    def __call__(self, states: Tensor) -> Tensor:
        return (states.to(self.centre.device) - self.centre).div_(self.radius)


@dataclass(frozen=True)
class Probe:
    """Scores are z @ vectors, with z of unit length if `cosine`.

    A sparse autoencoder's also have a `bias`, and are zero unless they exceed `gate` and, with `top`, are among that
    many highest. Such a probe keeps all its vectors, and `columns` picks its scores.
    """

    centre: Tensor
    radius: Tensor
    vectors: Tensor  # (width, scores)
    cosine: bool = False
    bias: Tensor | None = None
    gate: Tensor | None = None
    top: int = 0
    columns: Tensor | None = None

    def __len__(self) -> int:
        return int(self.vectors.shape[1] if self.columns is None else len(self.columns))

    @property
    def scaling(self) -> Scaling:
        """What centres and scales a state before it is scored."""
        return Scaling(self.centre, self.radius)

    def __call__(self, states: Tensor) -> Tensor:
        """(tokens, width) -> (tokens, scores)"""
        scaled = self.scaling(states)
        scores = skinny_product(functional.normalize(scaled, dim=1) if self.cosine else scaled, self.vectors)
        if self.gate is not None:
            scores += self.bias
            least = scores.topk(self.top, dim=1).values[:, -1:] if self.top else -torch.inf
            scores = torch.where((scores > self.gate) & (scores >= least), scores, 0)
        return scores if self.columns is None else scores[:, self.columns]

    def of_block(self, block: Block) -> Tensor:
        """Return the scores of a block's states. A dot product's are had without scaling, or widening, any state."""
        if self.cosine or self.gate is not None:
            return self(block.states)
        weights = self.vectors.T / self.radius
        return block.project(weights).sub_((weights @ self.centre)[:, None]).T

    def to(self, place: torch.device | str) -> Self:
        """Return the probe on another device."""
        return replace(self, **{name: each.to(place) for name, each in vars(self).items() if isinstance(each, Tensor)})

    def take(self, columns: Sequence[int]) -> Self:
        """Return the probe that gives only these columns of scores."""
        index = torch.tensor(list(columns), dtype=torch.long, device=self.vectors.device)
        if self.top:
            return replace(self, columns=index if self.columns is None else self.columns[index])
        bias, gate = (None if each is None else each[index] for each in (self.bias, self.gate))
        return replace(self, vectors=self.vectors[:, index], bias=bias, gate=gate)

    def direction(self, column: int) -> Tensor:
        """Return one column's vector (width,), at unit length."""
        return functional.normalize(self.vectors[:, column if self.columns is None else self.columns[column]], dim=0)


def skinny_product(states: Tensor, vectors: Tensor) -> Tensor:
    """Return states @ vectors. For six vectors, MKL was five times faster at the transposed product."""
    return (vectors.T.contiguous() @ states.T).T if vectors.shape[1] < 32 else states @ vectors


def write_probes(attempt: Attempt, probes: Mapping[str, Probe]) -> None:
    """Write probes to one file, by their names."""
    tensors: dict[str, Tensor] = {}
    for name, probe in probes.items():
        given = {field: value for field, value in vars(probe).items() if value is not None}
        tensors |= {f"{name}/{field}": torch.as_tensor(given[field]).cpu().contiguous().clone() for field in given}
    attempt.write(FILE, save(tensors))


def read_probes(output: Output) -> dict[str, Probe]:
    """Return the probes that `write_probes` wrote, on this process's device."""
    by_name: dict[str, dict[str, Tensor]] = {}
    for key, tensor in load_file(output.local(FILE), str(device())).items():
        name, _, field = key.rpartition("/")
        by_name.setdefault(name, {})[field] = tensor.item() if field in ("cosine", "top") else tensor
    return {name: Probe(**given) for name, given in by_name.items()}
