"""Batches of examples of about one length, so that little of the work is padding."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.models.devices import PassSize
from spanwise.tasks.rows import Row

# Sorting only so many batches at a time leaves each pass with batches of its own.
_SORTED_BATCHES = 50
# The most tokens in a pass. A larger batch takes several, which changes its memory and not its gradient.
TOKENS_ON_A_CPU = 1024


def epoch_batches(lengths: Ints, size: int, seed: int, epoch: int, *, packed: bool = False) -> list[Ints]:
    """Return one pass over the examples, as ceil(examples / size) batches of their indices.

    packed: nothing is padded, so a batch is a plain random sample.
    """
    random = np.random.default_rng([seed, epoch])
    order = random.permutation(len(lengths))
    if packed:
        return np.split(order, range(size, len(order), size))
    batches = []
    for pool in np.split(order, range(size * _SORTED_BATCHES, len(order), size * _SORTED_BATCHES)):
        batches += np.split(pool[np.argsort(lengths[pool], kind="stable")], range(size, len(pool), size))
    return [batches[index] for index in random.permutation(len(batches))]


def passes(indices: Ints, lengths: Ints, most_tokens: int, *, packed: bool = False) -> Iterator[Ints]:
    """Split examples into forward passes of at most `most_tokens`, of which about a fifth at most are padding."""
    indices = indices[np.argsort(-lengths[indices], kind="stable")]
    while len(indices):
        candidates = lengths[indices[: max(1, most_tokens // lengths[indices[0]])]]
        padded = np.arange(1, len(candidates) + 1) * candidates[0]
        # A pass has a cost of its own, of some tens of tokens, so a little padding is cheaper than another pass.
        count = int(np.sum(padded - candidates.cumsum() <= np.maximum(padded / 5, 64)))
        if packed:
            count = max(1, int(np.sum(lengths[indices].cumsum() <= most_tokens)))
        yield indices[:count]
        indices = indices[count:]


def held_out(examples: pa.Table) -> Ints:
    """Return the indices of a tenth of the examples, and at most 512. Their texts decide, and not their order."""
    order = np.argsort([zlib.crc32(text.encode()) for text in examples["text"].to_pylist()], kind="stable")
    return order[: held_out_count(len(examples))]


def held_out_count(examples: int) -> int:
    """Return how many examples `held_out` takes."""
    return min(max(1, examples // 10), 512)


def read_in_passes(network: Any, examples: pa.Table, read: Callable[[list[Row]], Sequence[Row]]) -> list[Row]:
    """Return the row that `read` gives for each of `examples`. A pass that runs out of memory is split."""
    lengths = examples["length"].to_numpy() * pc.list_value_length(examples["sequences"]).to_numpy()
    rows: dict[int, Row] = {}

    def read_the_rest(tokens: int) -> None:
        for part in passes(np.setdiff1d(np.arange(len(examples)), list(rows)), lengths, tokens):
            rows.update(zip(part.tolist(), read(examples.take(part).to_pylist()), strict=True))

    PassSize.of(network, TOKENS_ON_A_CPU).run(read_the_rest)
    return [rows[index] for index in range(len(examples))]
