"""The style study's figures."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import cm, colors
from matplotlib.patches import Patch

from spanwise.tasks.plotting import LINE_CHARACTERS, Figure, blank, label, tidy, write_shaded
from spanwise.tasks.rows import Rows, grouped

_MARKERS = "os^DvP*X<>"
_LEGEND_ENTRIES = 20


def scores_and_chance(scores: Rows) -> Figure:
    """Return each kind of feature's two scores, with what shuffled labels get."""
    figure = blank(10, 1.9 + 0.45 * len(scores), "How well each kind of feature tells the labels apart")
    clusters, nearest = map(tidy, figure.subplots(1, 2, sharey=True))
    columns = {name: [row[name] for row in scores] for name in scores[0]}
    places = np.arange(len(scores))
    panels = [
        (clusters, "v_measure", "v_chance", "V-measure of the clusters"),
        (nearest, "attribution", "attribution_chance", "Share of parts whose nearest has their label"),
    ]
    for axes, score, chance, title in panels:
        axes.bar_label(axes.barh(places, columns[score], 0.6, color="C0", alpha=0.6), fmt="%.2f", padding=3)
        axes.vlines(columns[chance], places - 0.42, places + 0.42, "black", label="Chance")
        axes.set(xlim=(0, 1.1), xlabel=title)
    high = columns["v_chance_high"]
    clusters.vlines(high, places - 0.42, places + 0.42, "black", "dotted", label="Chance's 95th percentile")
    clusters.set_yticks(places, columns["features"])
    clusters.invert_yaxis()
    figure.legend(*clusters.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def deviation_by_pos(profiles: Rows) -> Figure:
    """Return each part's mean deviation, by part of speech."""
    figure = blank(10, 4.5, "Deviation by part of speech")
    colours = _colours(profiles)
    axes = tidy(figure.add_subplot())
    means = {pos: fmean(row["deviation"] for row in rows) for pos, rows in grouped(profiles, "pos").items()}
    order = sorted(means, key=lambda name: -means[name])
    for number, (name, colour) in enumerate(colours.items()):
        of_label = [row for row in profiles if _group(row) == name]
        offset = 0.7 * ((number + 0.5) / len(colours) - 0.5)
        places = [order.index(row["pos"]) + offset for row in of_label]
        axes.scatter(places, [row["deviation"] for row in of_label], 14, colour)
    axes.set_xticks(range(len(order)), order, fontsize=8)
    axes.set(yscale="log", ylabel="Mean deviation of a part's whole-word types")
    _legend(figure, colours)
    return figure


def cluster_maps(members: Rows, scores: Rows) -> Figure:
    """Return a map of the parts for each kind of feature."""
    rows = math.ceil(len(scores) / 2)
    figure = blank(10, 0.7 + 3.4 * rows, "The parts: colour is the label, and shape the cluster")
    colours = _colours(members)
    for number, score in enumerate(scores, 1):
        axes = tidy(figure.add_subplot(rows, min(2, len(scores)), number))
        for row in (row for row in members if row["features"] == score["features"]):
            axes.scatter(row["x"], row["y"], 45, colours[_group(row)], marker=_MARKERS[row["cluster"] % len(_MARKERS)])
        title = score["features"]
        if score["v_measure"] is not None:
            title += f": V-measure {score['v_measure']:.2f}, chance {score['v_chance']:.2f}"
        axes.set(title=title, xlabel="First component", ylabel="Second component")
    _legend(figure, colours)
    return figure


def shaded_passages(passages: Mapping[str, Sequence[tuple[str, float]]]) -> Figure:
    """Return a passage of each text, with each token shaded by its kernel's deviation."""
    deviations = [deviation for tokens in passages.values() for _, deviation in tokens]
    shade = cm.ScalarMappable(colors.Normalize(0, max(np.quantile(deviations, 0.98), 1e-6)), "Oranges")
    figure = blank(10.5, 1 + 1.25 * len(passages), "Each token, shaded by its kernel's deviation")
    axes = figure.add_subplot()
    line = 0.0
    for name, tokens in passages.items():
        axes.text(0, line, label(name), fontweight="bold", va="center")
        line = write_shaded(axes, tokens, shade, line + 1) + 1.5
    axes.set(xlim=(0, LINE_CHARACTERS), ylim=(line - 1, -0.5))
    axes.set_axis_off()
    figure.colorbar(shade, ax=axes, shrink=0.6, extend="max")
    return figure


def _group(row: Mapping[str, Any]) -> str:
    return str(row["label"] or "no label")


def _colours(rows: Rows) -> dict[str, str]:
    return {name: f"C{number % 10}" for number, name in enumerate(sorted(set(map(_group, rows))))}


def _legend(figure: Figure, colours: Mapping[str, str]) -> None:
    shown = list(colours)[:_LEGEND_ENTRIES]
    handles = [Patch(color=colours[name]) for name in shown]
    figure.legend(handles, [f" {label(name)}" for name in shown], loc="outside right center", frameon=False)
