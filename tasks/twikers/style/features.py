"""Four descriptions of each part: its kernels' deviations, and three baselines that need no training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats, Vectors

_FREQUENT_WORDS = 150  # Burrows's own choice.


def profile(types: pa.Table) -> list[dict[str, Any]]:
    """Return each part of speech's mean deviation over its token types, and its share of the tokens."""
    pos, deviations, counts = (types[column].to_numpy() for column in ("pos", "deviation", "count"))
    rows = []
    for name in sorted(set(pos)):
        among = pos == name
        measures = {"deviation": float(deviations[among].mean()), "share": float(counts[among].sum() / counts.sum())}
        rows.append({"pos": name, **measures, "types": int(among.sum())})
    return rows


def features(parts: Sequence[pa.Table], words: Sequence[Mapping[str, int]], embeddings: Vectors) -> dict[str, Floats]:
    """Return (parts, features) for each description. Only the parts of speech that every part has are used."""
    profiles = [{row["pos"]: row for row in profile(types)} for types in parts]
    shared = sorted(set.intersection(*map(set, profiles)))
    counters = [Counter(counts) for counts in words]
    frequent = sum(counters, Counter[str]()).most_common(_FREQUENT_WORDS)

    def mean_embeddings(types: pa.Table) -> list[float]:
        tokens = types["token"].to_numpy()
        pos = types["pos"].to_numpy()
        return [value for name in shared for value in embeddings[tokens[pos == name]].mean(0)]

    return {
        "twiker": np.array([[rows[name]["deviation"] for name in shared] for rows in profiles]),
        "pos": np.array([[rows[name]["share"] for name in shared] for rows in profiles]),
        "embedding": np.array([mean_embeddings(types) for types in parts], float),
        "delta": np.array([[counts[word] / max(1, counts.total()) for word, _ in frequent] for counts in counters]),
    }
