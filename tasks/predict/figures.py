"""Figures of an evaluation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spanwise.storage.arrays import Floats
from spanwise.tasks.plotting import label, panels
from spanwise.tasks.predict.scoring import LONGEST_REPORTED
from spanwise.tasks.predict.tallies import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A method has the same colour in every figure of every run.
_COLOURS = {"infinigram": "#0072B2", "exact": "#E69F00", "gim": "#009E73"}
_FEWEST_DRAWN = 20


def accuracy_by_method(rows: Sequence[Row]) -> Figure:
    datasets = _by_dataset(rows)
    figure, axes = panels(list(datasets), "Next-token accuracy, with 95% intervals")
    right = 118 * max(row["ci_high"] or row["accuracy"] for row in rows) or 1
    for dataset, panel in axes.items():
        series = datasets[dataset]
        found = [row for (row,) in series.values()]
        value, low, high = _percentages(found)
        errors = np.abs([value - low, high - value])
        panel.barh(list(series), value, xerr=errors, color=[_COLOURS[row["method"]] for row in found])
        for place, (percent, end) in enumerate(zip(value, high, strict=True)):
            panel.annotate(f"{percent:.1f}", (end, place), (4, 0), textcoords="offset points", va="center")
        panel.set(title=label(dataset), xlabel="accuracy, %", xlim=(0, right))
        panel.invert_yaxis()
        panel.grid(False, axis="y")
    return figure


def accuracy_by_match_length(rows: Sequence[Row]) -> Figure:
    datasets = _by_dataset(rows)
    figure, axes = panels(list(datasets), f"Accuracy by match length, where it has {_FEWEST_DRAWN} positions or more")
    ticks = range(0, LONGEST_REPORTED + 1, 4)
    for dataset, panel in axes.items():
        for name, series in datasets[dataset].items():
            found = [row for row in series if row["tokens"] >= _FEWEST_DRAWN]
            lengths, colour = [row["match_length"] for row in found], _COLOURS[series[0]["method"]]
            value, low, high = _percentages(found)
            panel.plot(lengths, value, marker="o", markersize=3, color=colour, label=name)
            panel.fill_between(lengths, low, high, color=colour, alpha=0.15, linewidth=0)
        panel.set(title=label(dataset), xlabel="match length, tokens", ylabel="accuracy, %", ylim=(0, 102))
        panel.set_xticks(ticks, [*map(str, ticks[:-1]), f"{LONGEST_REPORTED}+"])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _by_dataset(rows: Sequence[Row]) -> dict[str, dict[str, list[Row]]]:
    """Group rows by data set, and then by method and, where it varies, context length."""
    several = len({row["context_length"] for row in rows}) > 1
    grouped: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        grouped[row["dataset"]][f"{row['method']}, {row['context_length']}" if several else row["method"]].append(row)
    return grouped


def _percentages(rows: Sequence[Row]) -> Floats:
    """Return (3, rows): the accuracy and its bounds, which equal it where there is no interval."""
    names = ("accuracy", "ci_low", "ci_high")
    return np.array([[100 * (row["accuracy"] if row[name] is None else row[name]) for row in rows] for name in names])
