"""F1 and its relatives, with intervals from resampling the samples."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.concepts.fitting.thresholds import ratio
from spanwise.tasks.rows import Row
from spanwise.tasks.stats.intervals import resamples


@dataclass(frozen=True)
class Verdicts:
    """(samples, columns) each, where a column is one detector of one concept. An unknown label counts for nothing."""

    detected: NDArray[np.bool_]
    labels: NDArray[np.int8]

    def describe(self, groups: Mapping[Any, Sequence[int]], seed: int) -> tuple[list[Row], dict[Any, Row]]:
        """Return a row for each column, and for each group of columns its F1, weighted by their positives."""
        positive = self.labels == 1
        negative = self.labels == 0
        outcomes = [self.detected & positive, self.detected & negative, positive]
        hits, alarms, positives = (each.sum(axis=0) for each in outcomes)
        drawn = np.concatenate(
            [[_weighted_sums(weights, each) for each in outcomes] for weights in resamples(len(positive), seed)], axis=1
        )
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
        averages = {
            name: _estimate(
                _average(f1[members], positives[members]), _average(drawn_f1[:, members], drawn[2][:, members])
            )
            | {"concepts": int((positives[members] > 0).sum()), "positives": int(positives[members].sum())}
            for name, members in groups.items()
        }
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
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # With no positives, all are NaN.
        low, high = np.nanquantile(drawn, [0.025, 0.975])
    return {"f1": _plain(value), "ci_low": _plain(low), "ci_high": _plain(high)}


def _plain(value: Any) -> Any:
    return None if np.isnan(value) else value.item()
