"""Weighted sums of the sources' distributions."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.gim.predict.catalogue import SOURCES, UNIGRAM
from spanwise.tasks.gim.predict.findings import Findings

# This many whole distributions stay in the processor's cache.
_DENSE_ROWS = 8


def source_shares(by_source: Mapping[str, Findings], unigram: Floats, tokens: Ints) -> Floats:
    """Return (positions, sources): the probability that each source gives to the position's token."""
    shares = np.zeros((len(tokens), len(SOURCES)))
    shares[:, UNIGRAM] = unigram[tokens]
    for number, source in enumerate(SOURCES):
        if source.name in by_source:
            shares[:, number] = by_source[source.name].share(tokens)
    return shares


def mix(by_source: Mapping[str, Findings], unigram: NDArray[np.floating], weights: Floats) -> NDArray[np.float32]:
    """Return (positions, vocabulary): the sum of the distributions under `weights` (positions, sources)."""
    dense = np.multiply.outer(weights[:, UNIGRAM].astype(np.float32), unigram.astype(np.float32, copy=False))
    for number, source in enumerate(SOURCES):
        if source.name in by_source:
            by_source[source.name].add_to(dense, weights[:, number])
    return dense


def likeliest(by_source: Mapping[str, Findings], unigram: Floats, weights: Floats) -> Ints:
    """Return the token with the most probability in each position's sum."""
    best = np.empty(len(weights), np.int64)
    single_precision = unigram.astype(np.float32)
    for first in range(0, len(weights), _DENSE_ROWS):
        rows = slice(first, first + _DENSE_ROWS)
        best[rows] = mix(
            {name: findings[rows] for name, findings in by_source.items()}, single_precision, weights[rows]
        ).argmax(axis=1)
    return best
