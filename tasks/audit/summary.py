"""A benchmark's contamination rate, and a model's score on its clean items and on its leaked ones."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from spanwise.tasks.audit.verdicts import LEAKED, VERDICTS
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.tasks.stats.intervals import ratio_intervals

YES_OR_NO_RULES = ("any_50_characters", "any_13_gram", "any_12_gram")


def rates(items: Rows, documents: Mapping[str, int]) -> Iterator[Row]:
    """Yield each benchmark's counts of verdicts, and of the items that each other rule flags."""
    for dataset, rows in grouped(items, "dataset").items():
        verdicts = Counter(row["verdict"] for row in rows)
        yield (
            {"dataset": dataset, "items": len(rows), "rate": verdicts["contaminated"] / len(rows)}
            | {verdict: verdicts[verdict] for verdict in VERDICTS}
            | {"documents": documents.get(dataset, 0)}
            | {rule: sum(bool(row[rule]) for row in rows) for rule in YES_OR_NO_RULES}
        )


def model_scores(items: Rows, scores: Mapping[str, Mapping[int, float]]) -> Iterator[Row]:
    """Yield each metric's mean over all the scored items of a benchmark, and over those of each verdict.

    scores: by metric, and then by an item's place in `items`.
    """
    for metric, of_metric in scores.items():
        scored = [{**items[number], "value": value} for number, value in of_metric.items()]
        for dataset, rows in grouped(scored, "dataset").items():
            subsets = {"all": rows} | grouped(rows, "verdict")
            means = {name: _mean([row["value"] for row in subset]) for name, subset in subsets.items()}
            for name in filter(means.__contains__, ("all", "clean", *LEAKED, "too_short")):
                contrast = _difference(means[name], means["clean"]) if name in LEAKED and "clean" in means else {}
                yield {"dataset": dataset, "metric": metric, "subset": name} | means[name] | contrast


def _mean(values: Sequence[float]) -> Row:
    """Right-or-wrong scores get Wilson's interval, which has a width even where all are right. Others are resampled."""
    from scipy.stats import binomtest

    if set(values) <= {0, 1}:
        low, high = binomtest(int(sum(values)), len(values)).proportion_ci(method="wilson")
    else:
        _, low, high = ratio_intervals(np.array(values)[:, None], np.ones((len(values), 1)), seed=0).at(0)
    bounds = {} if low is None else {"ci_low": float(low), "ci_high": float(high)}
    return {"items": len(values), "mean": float(np.mean(values)), **bounds}


def _difference(leaked: Row, clean: Row) -> Row:
    """The interval is Newcombe's, from those of the two independent means."""
    difference = leaked["mean"] - clean["mean"]
    if "ci_low" not in leaked or "ci_low" not in clean:
        return {"difference": difference}
    below = math.hypot(leaked["mean"] - leaked["ci_low"], clean["ci_high"] - clean["mean"])
    above = math.hypot(leaked["ci_high"] - leaked["mean"], clean["mean"] - clean["ci_low"])
    return {"difference": difference, "difference_low": difference - below, "difference_high": difference + above}
