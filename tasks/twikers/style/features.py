"""The descriptions of the parts. Each function takes something of every part, and returns (parts, features).

A part's `types` are its rows of token types, with their kernels' `deviation` if it was trained on.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Vectors
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.tasks.twikers.style.tagging import CLASSES

_FREQUENT_WORDS = 150  # Burrows's own choice.
_COMMON_TOKENS = 50  # Chosen on the translations, by `benchmarks/style.py`.


def profile(types: Rows) -> list[Row]:
    """Return each class's mean deviation over its whole-word types, and those words' share of the tokens."""
    tokens = sum(row["count"] for row in types)
    rows = []
    for name, members in _by_class(types).items():
        deviations = [row["deviation"] for row in members if "deviation" in row]
        share = sum(row["words"] for row in members) / tokens
        deviation = fmean(deviations) if deviations else None
        rows.append({"pos": name, "deviation": deviation, "share": share, "types": len(members)})
    return rows


def by_pos(parts: Sequence[Rows], measure: str) -> Floats:
    """Return a measure of the profile for each of the 12 classes. One that a part lacks gives 0, as in the paper."""
    measured = [{row["pos"]: row[measure] for row in profile(types)} for types in parts]
    return np.array([[of_part.get(name) or 0.0 for name in CLASSES] for of_part in measured])


def mean_embeddings(parts: Sequence[Rows], embeddings: Vectors) -> Floats:
    """Return the mean embedding of the whole-word types in each class that every part has."""
    classes = [_by_class(types) for types in parts]
    shared = [name for name in CLASSES if all(name in of_part for of_part in classes)]
    tokens = [[[row["token"] for row in of_part[name]] for name in shared] for of_part in classes]
    return np.array([np.ravel([embeddings[ids].mean(0) for ids in of_part]) for of_part in tokens], float)


def word_frequencies(parts: Sequence[Mapping[str, int]]) -> Floats:
    """Return the share of a part's words that each of the commonest has, from the counts of its words."""
    counters = [Counter(counts) for counts in parts]
    frequent = sum(counters, Counter[str]()).most_common(_FREQUENT_WORDS)
    return np.array([[counts[word] / max(1, counts.total()) for word, _ in frequent] for counts in counters])


def common_tokens(parts: Sequence[Rows]) -> list[int]:
    """Return the tokens that are commonest in all the parts together."""
    counts = Counter[int]()
    for types in parts:
        counts.update({row["token"]: row["count"] for row in types})
    return [token for token, _ in counts.most_common(_COMMON_TOKENS)]


def of_tokens(parts: Sequence[Rows], tokens: Sequence[int], *columns: str) -> Floats:
    """Return the values of `columns`, numbers or lists, for each of `tokens`. One that a part lacks gives 0."""
    values = []
    for types in parts:
        found = {row["token"]: np.ravel([row[name] for name in columns]) for row in types}
        absent = np.zeros_like(next(iter(found.values())))
        values.append(np.concatenate([found.get(token, absent) for token in tokens]))
    return np.array(values, float)


def _by_class(types: Rows) -> dict[str, Rows]:
    found = grouped([row for row in types if row["words"]], "pos")
    return {name: found[name] for name in CLASSES if name in found}
