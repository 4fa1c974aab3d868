"""Streaming one split's states at one layer, a few thousand tokens at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from spanwise.storage.filesystem.arrays import HEADER_BYTES, Ints, map_array
from spanwise.tasks.concepts.datasets.labels import ABOUT, MEMBERS, SAMPLES, TOKENS, Labels, Part
from spanwise.tasks.concepts.encoders import activations
from spanwise.tasks.models.devices import device
from spanwise.tasks.rows import batches

# On a CPU, a block's states should stay in the cache between two products with them.
_VALUES_IN_A_BLOCK = {"cpu": 1 << 21, "cuda": 1 << 26}
# 128 MB of states. A pass over them takes some tens of milliseconds, against a few to send a call to a worker.
VALUES_IN_A_GROUP = 1 << 26
# With more vectors than this, widening the states once for a BLAS library is as fast.
_MOST_HALF_PRODUCTS = 128


@dataclass(frozen=True)
class Block:
    """Whole samples. A token's state is its direction times its norm."""

    stored: np.ndarray  # Directions, of which the block's are `rows`.
    rows: Ints  # (tokens,), rising
    norms: Tensor  # (tokens, 1)
    labels: Tensor  # (tokens, concepts)
    sample_labels: Tensor  # (samples, concepts)
    lengths: Tensor  # (samples,)

    @cached_property
    def directions(self) -> Tensor:
        """(tokens, width). Rows that are neighbours, as wherever the files give the splits, need no copy first."""
        rows = self.rows
        are_neighbours = rows[-1] - rows[0] + 1 == len(rows)
        selected = self.stored[rows[0] : rows[-1] + 1] if are_neighbours else self.stored.take(rows, axis=0)
        return torch.from_dlpack(selected).to(device()).float()

    @property
    def states(self) -> Tensor:
        """(tokens, width), before they were split into directions and norms."""
        return self.directions * self.norms

    def project(self, vectors: Tensor) -> Tensor:
        """Return vectors @ states.T: (vectors, width) -> (vectors, tokens)."""
        if not self._suits_half_products(vectors):
            return (vectors.contiguous() @ self.directions.T).mul_(self.norms.T)
        from spanwise.tasks.concepts.datasets.half_products import project

        return torch.from_numpy(project(self.stored, self.rows, vectors.numpy())).mul_(self.norms.T)

    def accumulate(self, weights: Tensor) -> Tensor:
        """Return weights @ states: (sums, tokens) -> (sums, width)."""
        weights = weights * self.norms.T
        if not self._suits_half_products(weights):
            return weights @ self.directions
        from spanwise.tasks.concepts.datasets.half_products import accumulate

        return torch.from_numpy(accumulate(self.stored, self.rows, weights.numpy()))

    def _suits_half_products(self, factors: Tensor) -> bool:
        """Every x86 processor with AVX2 can widen float16 itself."""
        is_able = factors.is_cpu and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return is_able and self.stored.dtype == np.float16 and len(factors) <= _MOST_HALF_PRODUCTS

    @cached_property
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
    """pooled: read each sample as one token, which has the whole sample's state and label.

    averaged: that state is the mean of the sample's tokens, even where the model has a CLS state.
    """

    parts: Sequence[Part]
    layer: int
    pooled: bool = False
    averaged: bool = False

    @property
    def samples(self) -> int:
        """The number of samples."""
        return sum(part.labels.summary.samples for part in self.parts)

    @cached_property
    def tokens(self) -> int:
        """The number of tokens."""
        return self.samples if self.pooled else sum(part.labels.summary.tokens for part in self.parts)

    @property
    def width(self) -> int:
        """The length of a state, from the sizes of the files alone: a value takes 2 bytes, and a norm 4."""
        files = self.parts[0].shards[self.layer].files
        sizes = [files[name(self.layer)]["size"] for name in (activations.directions_file, activations.norms_file)]
        return max(1, int(2 * (sizes[0] - HEADER_BYTES) // (sizes[1] - HEADER_BYTES)))

    def groups(self) -> list[Self]:
        """Return the stream in runs of whole parts, for one worker each. They depend on the data alone."""
        tokens = VALUES_IN_A_GROUP / self.width
        runs = list(batches(self.parts, tokens, lambda part: replace(self, parts=[part]).tokens))
        return [self] if len(runs) == 1 else [replace(self, parts=run) for run in runs]

    def __iter__(self) -> Iterator[Block]:
        """A stream of about one group keeps its files mapped from pass to pass, but never its widened states."""
        return map(replace, self._kept) if self._held_values <= 2 * VALUES_IN_A_GROUP else self._blocks()

    @cached_property
    def _held_values(self) -> int:
        """How many values its blocks hold on to. A file is mapped whole, with the tokens of the other splits."""
        if self.pooled:
            return self.samples * self.width
        name = activations.directions_file(self.layer)
        return sum(int(part.shards[self.layer].files[name]["size"]) // 2 for part in self.parts)

    @cached_property
    def _kept(self) -> list[Block]:
        return list(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        for part in self.parts:
            directions, norms, rows, lengths = self._open(part)
            samples = part.labels.read_array(SAMPLES)
            tokens = samples if self.pooled else part.labels.read_array(TOKENS)
            starts = np.cumsum([0, *lengths])
            step = max(256, _VALUES_IN_A_BLOCK[device().type] // directions.shape[1])
            bounds = np.unique([*np.searchsorted(starts, np.arange(0, starts[-1], step)), len(lengths)])
            for first, last in pairwise(bounds):
                in_block = slice(starts[first], starts[last])
                yield Block(
                    directions,
                    rows[in_block],
                    _tensor(norms[rows[in_block], None]),
                    _tensor(np.ascontiguousarray(tokens[in_block].T)).T,  # A fit reads them by concept.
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
            if number < part.labels.summary.samples:
                directions, norms, rows, lengths = self._open(part)
                in_sample = slice(lengths[:number].sum(), lengths[: number + 1].sum())
                rows = rows[in_sample]
                places = map_array(part.shards[self.layer].local(activations.PLACES))[rows]
                states = _tensor(directions[rows]) * _tensor(norms[rows, None])
                return states, places, part.labels.read_array(TOKENS)[in_sample]
            number -= part.labels.summary.samples
        raise IndexError(number)

    def draw(self, count: int, seed: int) -> Tensor:
        """Return the states of `count` random tokens, or of all if there are no more."""
        chosen = np.sort(np.random.default_rng(seed).choice(self.tokens, min(count, self.tokens), replace=False))
        states = []
        start = 0
        for block in self:
            in_block = chosen[slice(*np.searchsorted(chosen, [start, start + len(block.rows)]))] - start
            states.append(_tensor(block.stored[block.rows[in_block]]) * block.norms[in_block])
            start += len(block.rows)
        return torch.cat(states)

    def _open(self, part: Part) -> tuple[np.ndarray, np.ndarray, Ints, Ints]:
        """Return directions, their norms, the rows of them that the part has, and how many each of its samples has."""
        if self.averaged:
            blocks = Stream([part], self.layer)
            means = torch.cat([block.total(block.states) / block.lengths[:, None] for block in blocks]).cpu().numpy()
            return means, np.ones(len(means), np.float32), np.arange(len(means)), np.ones(len(means), np.int64)
        shard = part.shards[self.layer]
        directions = map_array(shard.local(activations.directions_file(self.layer)))
        norms = map_array(shard.local(activations.norms_file(self.layer)))
        rows, lengths = self._rows(part)
        if self.pooled:  # Copies of so few rows let the files go.
            return directions[rows], norms[rows], np.arange(len(rows)), lengths
        return directions, norms, rows, lengths

    def _rows(self, part: Part) -> tuple[Ints, Ints]:
        """Return the part's rows in its shard's files, and how many each of its samples has."""
        starts = part.shards[self.layer].read_array(activations.STARTS)
        members = part.labels.read_array(MEMBERS)
        if self.pooled:
            return starts[-1] + members, np.ones_like(members)
        lengths = np.diff(starts)[members]
        return np.repeat(starts[members] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()), lengths


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(device())
