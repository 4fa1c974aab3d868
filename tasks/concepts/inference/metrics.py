"""F1 and its relatives, with intervals from resampling the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.concepts.fitting.thresholds import ratio
from spanwise.tasks.rows import Row
from spanwise.tasks.stats.intervals import interval, resamples


@dataclass(frozen=True)
class Verdicts:
    """(samples, columns) each, where a column is one detector of one concept. An unknown label counts for nothing."""

    detected: NDArray[np.bool_]
    labels: NDArray[np.int8]

    def outcomes(self, column: int) -> dict[str, NDArray[np.bool_]]:
        """Return which samples a column has as `positives`, `missed`, `negatives` and `false_alarms`."""
        truth = self.labels[:, column]
        detected = self.detected[:, column]
        outcomes = {"positives": truth == 1, "missed": (truth == 1) & ~detected}
        return outcomes | {"negatives": truth == 0, "false_alarms": (truth == 0) & detected}

    def describe(self, groups: Mapping[Any, Sequence[int]], seed: int) -> tuple[list[Row], dict[Any, Row]]:
        """Return a row for each column, and for each group of columns its F1, weighted by their positives."""
        positive = self.labels == 1
        negative = self.labels == 0
        outcomes = [self.detected & positive, self.detected & negative, positive]
        hits, alarms, positives = (each.sum(axis=0) for each in outcomes)
        sums = [[_weighted_sums(weights, each) for each in outcomes] for weights in resamples(len(positive), seed)]
        drawn = np.concatenate(sums, axis=1)
        f1 = _f1(hits, alarms, positives)
        drawn_f1 = _f1(*drawn)
        columns = {
            "precision": ratio(hits, hits + alarms),
            "recall": ratio(hits, positives),
            "false_positive_rate": ratio(alarms, negative.sum(axis=0)),
            "positives": positives,
            "samples": (positive | negative).sum(axis=0),
        }
        rows = [
            _estimate(f1[n], drawn_f1[:, n]) | {name: _plain(values[n]) for name, values in columns.items()}
            for n in range(len(f1))
        ]
        averages = {}
        for name, members in groups.items():
            counts = positives[members]
            estimate = _estimate(_average(f1[members], counts), _average(drawn_f1[:, members], drawn[2][:, members]))
            averages[name] = estimate | {"concepts": int((counts > 0).sum()), "positives": int(counts.sum())}
        return rows, averages


def _weighted_sums(weights: Floats, outcomes: NDArray[np.bool_]) -> Floats:
    step = 4096  # So that the outcomes are never all floats at once.
    parts = [weights[:, at : at + step] @ outcomes[at : at + step] for at in range(0, len(outcomes), step)]
    return np.asarray(np.sum(parts, axis=0))


def _f1(hits: Any, alarms: Any, positives: Any) -> Floats:
    return np.where(positives > 0, ratio(2 * hits, hits + alarms + positives), np.nan)


def _average(f1: Floats, positives: Any) -> Floats:
    return ratio(np.nansum(f1 * positives, axis=-1), positives.sum(axis=-1))


def _estimate(value: Any, drawn: Floats) -> Row:
    return {name: _plain(each) for name, each in {"f1": value, **interval(drawn)}.items()}


def _plain(value: Any) -> Any:
    return None if np.isnan(value) else np.asarray(value).item()
