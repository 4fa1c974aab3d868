"""Streaming one split's states at one layer, a few thousand tokens at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from spanwise.storage.filesystem.arrays import Ints, map_array
from spanwise.tasks.concepts.datasets.labels import ABOUT, MEMBERS, SAMPLES, TOKENS, Labels, Part
from spanwise.tasks.concepts.encoders import activations
from spanwise.tasks.models.devices import device

# On a CPU, a block's states should stay in the cache between two products with them.
_VALUES_IN_A_BLOCK = {"cpu": 1 << 19, "cuda": 1 << 26}


@dataclass(frozen=True)
class Block:
    """Whole samples. A token's state is its direction times its norm."""

    directions: Tensor  # (tokens, width)
    norms: Tensor  # (tokens, 1)
    labels: Tensor  # (tokens, concepts)
    sample_labels: Tensor  # (samples, concepts)
    lengths: Tensor  # (samples,)

    @property
    def states(self) -> Tensor:
        """(tokens, width), before they were split into directions and norms."""
        return self.directions * self.norms

    @property
    def owners(self) -> Tensor:
        """Each token's sample."""
        return torch.repeat_interleave(self.lengths)

    def highest(self, scores: Tensor) -> Tensor:
        """Return each sample's highest scores: (tokens, columns) -> (samples, columns)."""
        return torch.segment_reduce(scores, "max", lengths=self.lengths, unsafe=True)

    def total(self, scores: Tensor) -> Tensor:
        """Return the sum of each sample's scores: (tokens, columns) -> (samples, columns)."""
        return scores.new_zeros(len(self.lengths), scores.shape[1]).index_add_(0, self.owners, scores)


@dataclass(frozen=True)
class Stream:
    """pooled: read each sample as one token, which has the whole sample's state and label."""

    parts: Sequence[Part]
    layer: int
    pooled: bool = False

    @property
    def samples(self) -> int:
        """The number of samples."""
        return sum(part.labels.summary.samples for part in self.parts)

    @property
    def tokens(self) -> int:
        """The number of tokens."""
        return self.samples if self.pooled else sum(part.labels.summary.tokens for part in self.parts)

    def __iter__(self) -> Iterator[Block]:
        for part in self.parts:
            directions, norms = self._mapped(part)
            rows, lengths = self._rows(part)
            samples = part.labels.read_array(SAMPLES)
            tokens = samples if self.pooled else part.labels.read_array(TOKENS)
            starts = np.cumsum([0, *lengths])
            step = max(256, _VALUES_IN_A_BLOCK[device().type] // directions.shape[1])
            bounds = np.unique([*np.searchsorted(starts, np.arange(0, starts[-1], step)), len(lengths)])
            for first, last in pairwise(bounds):
                in_block = slice(starts[first], starts[last])
                yield Block(
                    _rows_of(directions, rows[in_block]),
                    _tensor(norms[rows[in_block], None]),
                    _tensor(tokens[in_block]),
                    _tensor(samples[first:last]),
                    _tensor(lengths[first:last]),
                )

    def sample_labels(self) -> Labels:
        """Return (samples, concepts): 1, 0 or `UNKNOWN`."""
        return np.concatenate([part.labels.read_array(SAMPLES) for part in self.parts])

    def lengths(self) -> Ints:
        """Return the number of tokens in each sample."""
        return np.concatenate([self._rows(part)[1] for part in self.parts])

    def counts(self) -> tuple[Ints, Ints]:
        """Return how many tokens have each concept, and how many are known not to."""
        of_parts = (part.labels.read_array(SAMPLES if self.pooled else TOKENS) for part in self.parts)
        inside, outside = np.sum([[(each == 1).sum(axis=0), (each == 0).sum(axis=0)] for each in of_parts], axis=0)
        return inside, outside

    def about(self) -> pa.Table:
        """Return each sample's `id`, and its text or its image's path as `content`."""
        return pa.concat_tables(part.labels.read_table(ABOUT) for part in self.parts)

    def places(self) -> Ints:
        """Return the characters or the pixels of every token."""
        places = [part.shards[self.layer].read_array(activations.PLACES)[self._rows(part)[0]] for part in self.parts]
        return np.concatenate(places)

    def sample(self, number: int) -> tuple[Tensor, Ints, Labels]:
        """Return one sample's states, places and token labels."""
        for part in self.parts:
            rows, lengths = self._rows(part)
            if number < len(lengths):
                in_sample = slice(lengths[:number].sum(), lengths[: number + 1].sum())
                places = map_array(part.shards[self.layer].local(activations.PLACES))[rows[in_sample]]
                return self._states(part, rows[in_sample]), places, part.labels.read_array(TOKENS)[in_sample]
            number -= len(lengths)
        raise IndexError(number)

    def draw(self, count: int, seed: int) -> Tensor:
        """Return the states of `count` random tokens, or of all if there are no more."""
        chosen = np.sort(np.random.default_rng(seed).choice(self.tokens, min(count, self.tokens), replace=False))
        states = []
        start = 0
        for part in self.parts:
            rows = self._rows(part)[0]
            in_part = chosen[slice(*np.searchsorted(chosen, [start, start + len(rows)]))]
            states.append(self._states(part, rows[in_part - start]))
            start += len(rows)
        return torch.cat(states)

    def _mapped(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        shard = part.shards[self.layer]
        directions = map_array(shard.local(activations.directions_file(self.layer)))
        return directions, map_array(shard.local(activations.norms_file(self.layer)))

    def _states(self, part: Part, rows: Ints) -> Tensor:
        directions, norms = self._mapped(part)
        return _tensor(directions[rows]) * _tensor(norms[rows, None])

    def _rows(self, part: Part) -> tuple[Ints, Ints]:
        """Return the part's rows in its shard's files, and how many each of its samples has."""
        starts = part.shards[self.layer].read_array(activations.STARTS)
        members = part.labels.read_array(MEMBERS)
        if self.pooled:
            return starts[-1] + members, np.ones_like(members)
        lengths = np.diff(starts)[members]
        return np.repeat(starts[members] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()), lengths


def _rows_of(mapped: np.ndarray, rows: Ints) -> Tensor:
    """Rows that are neighbours, as they are wherever the files give the splits, are converted with no copy first."""
    selected = mapped[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] + 1 == len(rows) else mapped.take(rows, axis=0)
    return torch.from_dlpack(selected).to(device()).float()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(device())
