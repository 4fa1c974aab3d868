"""Batches of examples of about one length, so that little of the work is padding."""

from collections.abc import Iterator

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.models.pretrained import device

# Sorting only so many batches at a time leaves each pass with batches of its own.
_SORTED_BATCHES = 50


def epoch_batches(lengths: Ints, size: int, seed: int, epoch: int) -> list[Ints]:
    """Return one pass over the examples, as ceil(examples / size) batches of their indices."""
    random = np.random.default_rng([seed, epoch])
    order = random.permutation(len(lengths))
    batches = []
    for pool in np.split(order, range(size * _SORTED_BATCHES, len(order), size * _SORTED_BATCHES)):
        batches += np.split(pool[np.argsort(lengths[pool], kind="stable")], range(size, len(pool), size))
    return [batches[index] for index in random.permutation(len(batches))]


def tokens_at_once() -> int:
    """Return the most tokens in a pass. A larger batch takes several, which changes its memory and not its gradient."""
    return 8192 if device().type == "cuda" else 1024


def passes(indices: Ints, lengths: Ints, most_tokens: int) -> Iterator[Ints]:
    """Split examples into forward passes of at most `most_tokens`, of which about a fifth at most are padding."""
    indices = indices[np.argsort(-lengths[indices], kind="stable")]
    while len(indices):
        candidates = lengths[indices[: max(1, most_tokens // lengths[indices[0]])]]
        padded = np.arange(1, len(candidates) + 1) * candidates[0]
        # A pass has a cost of its own, of some tens of tokens, so a little padding is cheaper than another pass.
        count = int(np.sum(padded - candidates.cumsum() <= np.maximum(padded / 5, 64)))
        yield indices[:count]
        indices = indices[count:]
