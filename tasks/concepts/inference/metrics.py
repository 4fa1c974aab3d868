"""F1 and its relatives, beside what always saying yes would score, with intervals from resampling the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.concepts.datasets.labels import UNKNOWN, Labels
from spanwise.tasks.concepts.fitting.thresholds import Scores, f1_of_counts, mean_by_positives, ratio
from spanwise.tasks.rows import Row
from spanwise.tasks.stats.intervals import interval, resamples

_AVERAGED = ("false_positive_rate", "auroc", "average_precision", "prevalence")


@dataclass(frozen=True)
class Verdicts:
    """(samples, columns) each, where a column is one detector of one concept. An unknown label counts for nothing."""

    detected: NDArray[np.bool_]
    labels: NDArray[np.int8]
    scores: Scores | None = None

    def outcomes(self, column: int) -> dict[str, NDArray[np.bool_]]:
        """Return which samples a column has as `positives`, `missed`, `negatives` and `false_alarms`."""
        truth = self.labels[:, column]
        detected = self.detected[:, column]
        outcomes = {"positives": truth == 1, "missed": (truth == 1) & ~detected}
        return outcomes | {"negatives": truth == 0, "false_alarms": (truth == 0) & detected}

    def describe(self, groups: Mapping[Any, Sequence[int]], seed: int) -> tuple[list[Row], dict[Any, Row]]:
        """Return a row for each column, and for each group of columns their means, weighted by their positives."""
        positive = self.labels == 1
        negative = self.labels == 0
        outcomes = [self.detected & positive, self.detected & negative, positive, negative]
        counts = np.array([each.sum(axis=0) for each in outcomes])
        sums = [[_weighted_sums(weights, each) for each in outcomes] for weights in resamples(len(positive), seed)]
        # The test split itself, and then its resamples.
        hits, alarms, positives, negatives = np.concatenate([counts[:, None], *sums], axis=1)
        f1 = f1_of_counts(hits, alarms, positives)
        baseline = f1_of_counts(positives, negatives, positives)
        columns = {
            "precision": ratio(hits[0], hits[0] + alarms[0]),
            "recall": ratio(hits[0], positives[0]),
            "false_positive_rate": ratio(alarms[0], negatives[0]),
            "prevalence": ratio(positives[0], positives[0] + negatives[0]),
            "positives": counts[2],
            "samples": counts[2] + counts[3],
        }
        rows = []
        for column in range(f1.shape[1]):
            row = _estimate(f1[:, column], baseline[:, column])
            row |= {name: plain(values[column]) for name, values in columns.items()}
            rows.append(row if self.scores is None else row | ranking(self.scores[:, column], self.labels[:, column]))
        averages = {}
        for name, members in groups.items():
            row = _estimate(*(mean_by_positives(each[:, members], positives[:, members]) for each in (f1, baseline)))
            for measure in _AVERAGED:
                values = np.array([rows[column].get(measure) for column in members], float)
                row[measure] = plain(mean_by_positives(values, counts[2, members]))
            averages[name] = row | {"concepts": int(np.count_nonzero(counts[2, members]))}
            averages[name]["positives"] = int(counts[2, members].sum())
        return rows, averages


def ranking(scores: Scores, labels: Labels) -> Row:
    """Return the `auroc` and the `average_precision` of scores. Both are None without both classes."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    truth = labels[labels != UNKNOWN] == 1
    if truth.all() or not truth.any():
        return {"auroc": None, "average_precision": None}
    scores = np.nan_to_num(scores[labels != UNKNOWN])
    return {
        "auroc": float(roc_auc_score(truth, scores)),
        "average_precision": float(average_precision_score(truth, scores)),
    }


def plain(value: Any) -> Any:
    """Return a NumPy number as Python's own, and NaN as None."""
    return None if np.isnan(value) else np.asarray(value).item()


def _weighted_sums(weights: Floats, outcomes: NDArray[np.bool_]) -> Floats:
    step = 4096  # So that the outcomes are never all floats at once.
    parts = [weights[:, at : at + step] @ outcomes[at : at + step] for at in range(0, len(outcomes), step)]
    return np.asarray(np.sum(parts, axis=0))


def _estimate(f1: Floats, baseline: Floats) -> Row:
    """Each has the test split's value, and then its resamples'. The baseline is beaten if it is in 97.5% of those."""
    row = {name: plain(each) for name, each in {"f1": f1[0], **interval(f1[1:]), "baseline_f1": baseline[0]}.items()}
    beats = bool(interval(f1[1:] - baseline[1:])["ci_low"] > 0)
    return row | {"beats_baseline": None if row["f1"] is None else beats}
