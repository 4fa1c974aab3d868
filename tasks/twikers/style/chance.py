"""What the scores would be if the labels had nothing to do with the parts.

With few parts to a label, the V-measure of random clusters is far above 0.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from spanwise.storage.filesystem.arrays import Ints

_SHUFFLES = 2000  # The mean is then within about 0.005.


def is_scored(labels: Sequence[str]) -> bool:
    """Return whether there are two labels, one of them with several parts. Otherwise a perfect score says nothing."""
    return 1 < len(set(labels)) < len(labels)


def chance_levels(labels: Sequence[str | None], clusters: Sequence[int], seed: int) -> dict[str, float | None]:
    """Return the V-measure's mean and 95th percentile, and the mean attribution, when the labels are shuffled.

    Parts without a label are left out.
    """
    truth = [label for label in labels if label is not None]
    if not is_scored(truth):
        return dict.fromkeys(("v_chance", "v_chance_high", "attribution_chance"))
    codes = np.unique(truth, return_inverse=True)[1]
    found = np.array([group for group, label in zip(clusters, labels, strict=True) if label is not None])

    # The V-measure is 2 - 2 H(label, cluster) / (H(label) + H(cluster)), and a shuffle changes only the first entropy.
    random = np.random.default_rng(seed)
    joint = np.array([_entropy(random.permutation(codes) + len(truth) * found) for _ in range(_SHUFFLES)])
    v_measures = 2 - 2 * joint / (_entropy(codes) + _entropy(found))
    pairs_alike = sum(size * (size - 1) for size in Counter(truth).values())
    return {
        "v_chance": float(v_measures.mean()),
        "v_chance_high": float(np.quantile(v_measures, 0.95, method="higher")),
        "attribution_chance": pairs_alike / (len(truth) * (len(truth) - 1)),
    }


def _entropy(values: Ints) -> float:
    shares = np.unique(values, return_counts=True)[1] / len(values)
    return float(-shares @ np.log(shares))
