"""From scores to thresholds, and from thresholds to F1."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spanwise.storage.filesystem.arrays import Floats

Scores = NDArray[np.floating[Any]]


def tail_thresholds(scores: Scores, sparsities: Sequence[float]) -> Floats:
    """Return the score that the top share `sparsity` of `scores` reach, interpolated linearly.

    scores: (tokens, ...) -> (sparsities, ...)
    """
    return np.asarray(np.quantile(scores.astype(np.float64), 1 - np.asarray(sparsities), axis=0))


def conformal_threshold(negatives: Scores, alpha: float) -> Floats:
    """Return what a new negative exceeds with probability at most `alpha`: infinity, if there are too few to tell.

    negatives: (samples, ...) -> (...)
    """
    rank = conformal_rank(len(negatives), alpha)
    if rank > len(negatives):
        return np.full(negatives.shape[1:], np.inf)
    return np.asarray(np.partition(negatives, rank - 1, axis=0)[rank - 1], np.float64)


def conformal_rank(count: int, alpha: float) -> int:
    """Return which of `count` negatives' scores is the threshold, counted from 1 at the lowest."""
    # In floating point, 20 x (1 - 0.7) is just over 6.
    return math.ceil((count + 1) * (1 - Fraction(str(alpha))))


def sweep(scores: Scores, labels: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Return each column's best threshold and its F1. It is the highest such, midway to the next lower score.

    scores: (samples, columns); labels: (samples,)
    """
    order = np.argsort(-scores, axis=0)
    ranked = np.take_along_axis(scores, order, axis=0).astype(np.float64)
    following = np.concatenate([ranked[1:], ranked[-1:]])
    f1 = 2 * np.cumsum(labels[order], axis=0) / (np.arange(1, len(labels) + 1)[:, None] + labels.sum())
    f1[:-1][ranked[:-1] == ranked[1:]] = -1  # No threshold parts equal scores.
    best = f1.argmax(axis=0), np.arange(scores.shape[1])
    return (ranked[best] + following[best]) / 2, f1[best]


def f1_at(scores: Scores, labels: NDArray[np.bool_], thresholds: Floats) -> Floats:
    """Return the F1 of each column at each of its thresholds.

    scores: (samples, columns); labels: (samples,); thresholds: (grid, columns) -> (grid, columns)
    """
    positives = scores[labels]
    hits = np.array([(positives >= row).sum(axis=0) for row in thresholds])
    return ratio(2 * hits, np.array([(scores >= row).sum(axis=0) for row in thresholds]) + len(positives))


def f1_of_counts(hits: Floats, alarms: Floats, positives: Floats) -> Floats:
    """Return the F1 of so many hits and false alarms, or NaN where there is no positive."""
    return np.where(positives > 0, ratio(2 * hits, hits + alarms + positives), np.nan)


def mean_by_positives(values: Floats, positives: Floats) -> Floats:
    """Return the mean over the last axis, of concepts, weighted by their positives. A NaN has no weight."""
    return ratio(np.nansum(values * positives, axis=-1), (positives * np.isfinite(values)).sum(axis=-1))


def ratio(part: ArrayLike, whole: ArrayLike) -> Floats:
    """Divide, with NaN where the whole is zero."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.true_divide(part, whole, dtype=np.float64))
