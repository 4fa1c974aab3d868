"""A sweep's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spanwise.tasks.plotting import Figure, blank, label, panels, tidy
from spanwise.tasks.rows import Rows
from spanwise.tasks.twikers.finetune.recipe import varied

_COLOURS = {
    "off": "#777777",
    "small": "#1f77b4",
    "large": "#d95f02",
    "gim": "C2",
    "small+gim": "C4",
    "large+gim": "C6",
    "gim-control": "C8",
}


def differences(rows: Rows) -> Figure:
    """Return each variant's difference from `off`, with its interval.

    rows: of `finetune_comparison`, each with an interval.
    """
    figure = blank(8, 1.4 + 0.28 * len(rows), "Each variant against plain LoRA")
    axes = tidy(figure.add_subplot())
    names = []
    for place, row in enumerate(rows):
        colour = _COLOURS[row["variant"]]
        axes.plot([row["ci_low"], row["ci_high"]], [place, place], color=colour)
        axes.plot(row["difference"], place, "o", color=colour)
        names.append(" ".join([label(row["task"]), row["metric"], *varied(row, rows)]) + f": {row['variant']}")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlabel="Difference from off, with a paired 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def curves(trials: Sequence[tuple[Mapping[str, Any], Rows]], metric: str, title: str) -> Figure:
    """Return one metric against the step, with a panel for each task.

    trials: each one's settings, and the points of its curves.
    """
    figure, by_task = panels(list(dict.fromkeys(settings["task"] for settings, _ in trials)), title)
    for task, axes in by_task.items():
        lines: dict[str, Any] = {}
        for settings, points in trials:
            of_metric = [(point["step"], point["value"]) for point in points if point["metric"] == metric]
            if of_metric and settings["task"] == task:
                swept = varied(settings, [each for each, _ in trials])
                name = " ".join([settings["variant"], *swept])
                fresh = f"C{len(lines) % 10}" if swept else _COLOURS[name]
                colour = lines[name].get_color() if name in lines else fresh
                (lines[name],) = axes.plot(*np.transpose(of_metric), color=colour, alpha=0.7, linewidth=1)
        axes.legend(lines.values(), lines, frameon=False, fontsize="small", ncols=1 + len(lines) // 6)
        axes.set(title=label(task), xlabel="Step")
    return figure
