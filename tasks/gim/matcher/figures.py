"""The figure of a distillation."""

from collections.abc import Mapping, Sequence
from typing import Any

from spanwise.tasks.plotting import Figure, panels


def loss_curves(curves: Sequence[Mapping[str, Any]], loss: str) -> Figure:
    """Return the training and the validation loss against the step."""
    figure, axes = panels([loss], f"The student's {loss} loss")
    for metric, style in (("train_loss", {"alpha": 0.5, "linewidth": 0.8}), ("validation_loss", {"marker": "o"})):
        steps, values = zip(*((row["step"], row["value"]) for row in curves if row["metric"] == metric), strict=True)
        axes[loss].plot(steps, values, label=metric.removesuffix("_loss"), **style)
    axes[loss].set(xlabel="step", ylabel="loss")
    axes[loss].legend(frameon=False)
    return figure
