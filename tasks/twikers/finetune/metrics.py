"""A trial's scores. Each takes weights for the examples, so that a thousand resamples are one matrix product."""

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.readers.finetune.layouts import PERPLEXITY_KINDS
from spanwise.tasks.twikers.finetune.encoding import Task

_POSITIVES = (["0", "1"], ["false", "true"], ["no", "yes"])


def headline(task: Task, name: str) -> str:
    """Return the metric that a task is known by."""
    if task.kind == "classification" and (name == "cola" or task.layout.target == "acceptable"):
        return "matthews"
    if task.kind in PERPLEXITY_KINDS:
        return "perplexity"
    return {"regression": "pearson", "generation": "exact_match"}.get(task.kind, "accuracy")


def scores(task: Task, predictions: pa.Table) -> dict[str, float | None]:
    """Return each of a task's metrics, or None where one is undefined."""
    by_metric = weighted_scores(task, predictions, np.ones((1, len(predictions))))
    return {name: float(value[0]) if np.isfinite(value[0]) else None for name, value in by_metric.items()}


@np.errstate(all="ignore")
def weighted_scores(task: Task, predictions: pa.Table, weights: Floats) -> dict[str, Floats]:
    """Return each metric, (resamples,), under weights of shape (resamples, examples). An undefined one is NaN."""
    shares = weights / weights.sum(1, keepdims=True)
    loss = (shares @ predictions["loss"].to_numpy()) / (shares @ predictions["tokens"].to_numpy())
    if task.kind in PERPLEXITY_KINDS:
        return {"perplexity": np.exp(loss), "loss": loss}
    target, predicted = (predictions[column].to_numpy() for column in ("target", "predicted"))
    if task.kind == "regression":
        from scipy.stats import rankdata

        numbers = np.array([target, predicted]).astype(float)
        # The ranks are those of the whole sample, which a resample changes only a little.
        ranks = rankdata(numbers, axis=1)
        return {"pearson": _pearson(numbers, shares), "spearman": _pearson(ranks, shares), "loss": loss}
    accuracy = weights @ (target == predicted) / weights.sum(1)
    if task.kind != "classification":
        return {"exact_match" if task.kind == "generation" else "accuracy": accuracy, "loss": loss}

    is_true, is_predicted = (column[:, None] == np.array(task.labels) for column in (target, predicted))
    true_shares = shares @ is_true
    predicted_shares = shares @ is_predicted
    both = shares @ (is_true & is_predicted)
    f1 = 2 * both / (true_shares + predicted_shares)
    spread = (1 - (true_shares**2).sum(1)) * (1 - (predicted_shares**2).sum(1))
    # By the usual convention, always giving one answer has a correlation of 0.
    matthews = np.where(spread > 1e-12, (accuracy - (true_shares * predicted_shares).sum(1)) / np.sqrt(spread), 0)
    named = {"f1": f1[:, 1]} if list(task.labels) in _POSITIVES else {"macro_f1": np.nanmean(f1, 1)}
    return {"accuracy": accuracy, **named, "matthews": matthews, "loss": loss}


def _pearson(pairs: Floats, shares: Floats) -> Floats:
    x, y = pairs - pairs[:, :1]  # So that a constant has a variance of exactly 0.
    mean_x = shares @ x
    mean_y = shares @ y
    variances = (shares @ x**2 - mean_x**2) * (shares @ y**2 - mean_y**2)
    return np.asarray((shares @ (x * y) - mean_x * mean_y) / np.sqrt(variances))
