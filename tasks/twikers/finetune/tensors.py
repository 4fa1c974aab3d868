"""Sequences of tokens as the tensors of one forward pass: padded in rows, or packed end to end."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Tensors:
    """`inputs` are a model's keyword arguments, each (rows, positions)."""

    inputs: dict[str, Tensor]
    lengths: list[int]  # Of the sequences.

    @property
    def is_packed(self) -> bool:
        """Whether one row holds all the sequences."""
        return "position_ids" in self.inputs

    def arranged(self, values: Sequence[Sequence[int]], padding: int) -> Tensor:
        """Return (rows, positions), given a value for each token of each sequence."""
        return _arranged(values, padding, self.is_packed).to(self.inputs["input_ids"].device)


def padded(sequences: Sequence[Sequence[int]], padding: int, device: torch.device, side: str = "right") -> Tensors:
    """Return a row for each sequence."""
    ids = _arranged(sequences, padding, side=side)
    mask = _arranged([[1] * len(each) for each in sequences], 0, side=side)
    return Tensors({"input_ids": ids.to(device), "attention_mask": mask.to(device)}, list(map(len, sequences)))


def packed(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensors:
    """Return one row without padding, in which each sequence's positions start again at 0."""
    ids = _arranged(sequences, 0, packed=True)
    positions = _arranged([range(len(each)) for each in sequences], 0, packed=True)
    return Tensors({"input_ids": ids.to(device), "position_ids": positions.to(device)}, list(map(len, sequences)))


def _arranged(values: Sequence[Sequence[int]], padding: int, packed: bool = False, side: str = "right") -> Tensor:
    rows = [torch.tensor(each) for each in values]
    return torch.cat(rows)[None] if packed else pad_sequence(rows, True, padding, side)
