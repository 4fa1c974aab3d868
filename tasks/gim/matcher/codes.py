"""Unit vectors as four bits a dimension in inverted lists, which are searched where they lie.

A vector is its list's centroid plus a step times its codes, less their middle. FAISS's SIMD search would need a copy of
the index in each process's memory, and would start each query afresh in each part.

starts.npy    where each list starts among the vectors, and last where they end
codes.npy     for each list, a (dimensions / 2, vectors) matrix of bytes that hold two codes each
steps.npy     each vector's step, in units of `_STEP`
labels.npy    each vector's label, packed
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array, map_packed, pack
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.compiled import compiled, inlined

Bytes = NDArray[np.uint8]

_LARGEST_CODE = 15
_MIDDLE = _LARGEST_CODE / 2
_STEP = 1 / 2048  # So that 255 of them cover a difference of one from the centroid.
_LANES = 64  # A scan reads a multiple of this many vectors, so that it is all SIMD.
_PAIRS_AT_ONCE = 1 << 20  # Of vectors and centroids, whose products then stay in the cache.


class InvertedLists(NamedTuple):
    """The files of one part, mapped. A label is its word shifted by `shift`."""

    starts: Ints
    codes: Bytes
    steps: Bytes
    labels: NDArray[np.uint64]
    shift: int
    longest: int  # The most vectors in a list.

    @classmethod
    def open(cls, output: Output) -> InvertedLists:
        """Map the files that `write_lists` wrote."""
        starts, codes, steps = (map_array(output.local(f"{name}.npy")) for name in ("starts", "codes", "steps"))
        return cls(starts, codes, steps, *map_packed(output.local("labels.npy")), int(np.diff(starts).max()))


def write_lists(batches: Iterable[tuple[Vectors, Ints]], centroids: Vectors, attempt: Attempt) -> int:
    """Compress each batch of vectors as it comes, write all with their labels, and return how many they are."""
    encoded = [(*_encode(vectors, centroids), labels) for vectors, labels in batches]
    lists, codes, steps, labels = map(np.concatenate, zip(*encoded, strict=True))
    order = np.argsort(lists.astype(np.uint16), kind="stable")  # Of 16 bits, a radix sort.
    starts = np.cumsum([0, *np.bincount(lists, minlength=len(centroids))])
    by_list = [codes[members].T.ravel() for members in np.split(order, starts[1:-1])]
    attempt.write_array("starts.npy", starts)
    attempt.write_array("codes.npy", np.concatenate([*by_list, np.zeros(_LANES, np.uint8)]))
    attempt.write_array("steps.npy", steps[order])
    attempt.write_array("labels.npy", pack(labels[order], int(labels.max(initial=0))))
    return len(labels)


def _encode(vectors: Vectors, centroids: Vectors) -> tuple[Ints, Bytes, Bytes]:
    """Return each vector's list, its (dimensions / 2) bytes of codes, and its step."""
    blocks = np.array_split(vectors, len(vectors) * len(centroids) // _PAIRS_AT_ONCE + 1)
    lists = np.concatenate([(block @ centroids.T).argmax(axis=1) for block in blocks])
    residuals = vectors - centroids[lists]
    steps = np.ceil(np.abs(residuals).max(axis=1) / (_STEP * (_MIDDLE + 0.5))).clip(1, 255)
    codes = np.rint(residuals / (_STEP * steps[:, None]) + _MIDDLE).clip(0, _LARGEST_CODE).astype(np.uint8)
    return lists, codes[:, ::2] | codes[:, 1::2] << 4, steps.astype(np.uint8)


def search_lists(
    parts: Iterable[tuple[InvertedLists, int]], centroids: Vectors, queries: Vectors, neighbours: int, probes: int
) -> tuple[Vectors, Ints]:
    """Return the (queries, neighbours) largest dot products in each query's nearest lists, and their labels.

    parts: each with a number to add to its labels.
    Of equal products the lower label comes first. Where there are too few, the rest are minus infinity.
    """
    to_centroids = queries @ centroids.T
    probed = np.argpartition(-to_centroids, min(probes, len(centroids)) - 1, axis=1)[:, :probes]
    bases = np.take_along_axis(to_centroids, probed, axis=1)
    # Each query visits its nearest list first, which rules most others out. Visits to one list come together.
    order = np.lexsort((probed.ravel(), (bases < bases.max(axis=1, keepdims=True)).ravel()))
    visits = _Visits(order // probed.shape[1], probed.ravel()[order], bases.ravel()[order])
    rounded = _rounded(queries)

    products = np.full((len(queries), neighbours), -np.inf, np.float32)
    labels = np.zeros(products.shape, np.int64)
    for part, offset in parts:
        _scan(part, offset, visits, rounded, products, labels)
    order = np.lexsort((labels, -products), axis=1)
    return np.take_along_axis(products, order, axis=1), np.take_along_axis(labels, order, axis=1)


class _Visits(NamedTuple):
    """For each visit: its query, its list, and the product of that query with that list's centroid."""

    queries: Ints
    lists: Ints
    bases: Vectors


class _RoundedQueries(NamedTuple):
    """A query's product with a vector's residual is about scale * step * (weights . codes - middle)."""

    weights: NDArray[np.int16]
    middles: Vectors
    scales: Vectors


def _rounded(queries: Vectors) -> _RoundedQueries:
    """Turn queries into whole numbers so small that a product with any codes fits 16 bits."""
    scales = np.abs(queries).sum(axis=1).clip(1e-9) * _LARGEST_CODE / (2**15 - _LARGEST_CODE * queries.shape[1])
    weights = np.rint(queries / scales[:, None]).astype(np.int16)
    return _RoundedQueries(weights, _MIDDLE * weights.sum(axis=1, dtype=np.float32), scales * _STEP)


@compiled
def _scan(
    part: InvertedLists, offset: int, visits: _Visits, queries: _RoundedQueries, products: Vectors, labels: Ints
) -> None:
    """Make the visits in one part. Each row of `products` and `labels` is a query's heap, with its worst first."""
    width = queries.weights.shape[1] // 2
    sums = np.empty(part.longest + _LANES, np.int16)
    found = np.empty(part.longest, np.float32)
    for visit in range(len(visits.queries)):
        query = visits.queries[visit]
        start = part.starts[visits.lists[visit]]
        size = part.starts[visits.lists[visit] + 1] - start
        _sum_codes(part.codes[start * width :], size, queries.weights[query], sums)
        middle = queries.middles[query]
        scale = queries.scales[query]
        base = visits.bases[visit]
        steps = part.steps[start:]
        for member in range(size):
            found[member] = base + scale * np.float32(steps[member]) * (np.float32(sums[member]) - middle)
        best = products[query]
        best_labels = labels[query]
        worst = best[0]
        for member in range(size):
            if found[member] >= worst:
                label = offset + np.int64(part.labels[start + member] >> np.uint64(part.shift)).item()
                _offer(best, best_labels, found[member], label)
                worst = best[0]


@inlined
def _sum_codes(codes: Bytes, size: int, weights: NDArray[np.int16], sums: NDArray[np.int16]) -> None:
    """Fill `sums` with the products of `weights` and the codes of a list of `size` vectors."""
    padded = (size + _LANES - 1) // _LANES * _LANES
    for member in range(padded):
        sums[member] = 0
    for row in range(0, len(weights) // 2, 2):
        upper = codes[row * size :]
        lower = codes[(row + 1) * size :]
        first = weights[2 * row]
        second = weights[2 * row + 1]
        third = weights[2 * row + 2]
        fourth = weights[2 * row + 3]
        for member in range(padded):
            of_upper = (upper[member] & 15) * first + (upper[member] >> 4) * second
            of_lower = (lower[member] & 15) * third + (lower[member] >> 4) * fourth
            sums[member] += of_upper + of_lower


@inlined
def _is_worse(product: float, label: int, other_product: float, other_label: int) -> bool:
    return (product < other_product) | ((product == other_product) & (label > other_label))


@inlined
def _offer(products: Vectors, labels: Ints, product: float, label: int) -> None:
    """Put an entry in place of the heap's worst, if it is better."""
    if not _is_worse(products[0], labels[0], product, label):
        return
    at = 0
    while 2 * at + 1 < len(products):
        left = 2 * at + 1
        right = min(left + 1, len(products) - 1)
        child = right if _is_worse(products[right], labels[right], products[left], labels[left]) else left
        if not _is_worse(products[child], labels[child], product, label):
            break
        products[at] = products[child]
        labels[at] = labels[child]
        at = child
    products[at] = product
    labels[at] = label
