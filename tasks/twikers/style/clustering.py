"""Clustering parts, the same way for every description. The labels score the clusters and never choose them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.twikers.style.chance import is_scored

STARTS = 100


@dataclass(frozen=True)
class Clustering:
    """For each part, its cluster, the label of the nearest other labelled part, and its place on a map."""

    clusters: list[int]
    nearest: list[str | None]
    places: Floats  # (parts, 2): the first two principal components.
    scores: dict[str, float | None]


def cluster(features: Floats, labels: Sequence[str | None], count: int, seed: int, *, standardise: bool) -> Clustering:
    """Return `count` clusters of the rows of `features` (parts, features), scored against `labels`.

    The k-means start with the lowest inertia is kept. standardise: first give every feature the same variance.
    """
    from scipy.spatial.distance import cdist
    from sklearn.cluster import KMeans
    from sklearn.metrics import v_measure_score
    from sklearn.preprocessing import scale

    with warnings.catch_warnings(action="ignore"):  # Of parts that are equal, which is the data's business.
        points = scale(np.column_stack([features, np.zeros(len(features))]), with_std=standardise)
        # A rotation onto the principal components keeps every distance, in far fewer columns.
        left, lengths, _ = np.linalg.svd(points, full_matrices=False)
        rotated = np.pad(left * lengths, [(0, 0), (0, 1)])
        states = np.random.default_rng(seed).integers(1 << 31, size=STARTS)
        starts = [KMeans(count, n_init=1, random_state=state).fit(rotated) for state in states]
    chosen = int(np.argmin([start.inertia_ for start in starts]))

    # On word frequencies, the nearest by this distance is Burrows's Delta.
    known = [index for index, label in enumerate(labels) if label is not None]
    distances = cdist(points, points, "cityblock")
    nearest = []
    for index in range(len(labels)):
        others = [other for other in known if other != index]
        nearest.append(labels[others[distances[index, others].argmin()]] if others else None)

    truth = [label for label in labels if label is not None]
    scores: dict[str, float | None] = dict.fromkeys(("v_measure", "v_low", "v_median", "v_high", "attribution"))
    if is_scored(truth):
        v_measures = np.array([v_measure_score(truth, start.labels_[known]) for start in starts])
        scores["v_measure"] = v_measures[chosen]
        scores |= {"v_low": v_measures.min(), "v_median": np.median(v_measures), "v_high": v_measures.max()}
        scores["attribution"] = np.mean([nearest[index] == labels[index] for index in known]).item()
    return Clustering(starts[chosen].labels_.tolist(), nearest, rotated[:, :2], scores)
