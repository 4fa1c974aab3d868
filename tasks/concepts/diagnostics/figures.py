"""Figures of concept detectors, each drawn from the rows of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from spanwise.tasks.plotting import Figure, blank, label, panels, tidy
from spanwise.tasks.rows import Rows, grouped

_MOST_ROWS = 6
_MOST_LAYERS = 8
# The top leaves room for a legend.
_F1_AXIS: dict[str, Any] = {"ylabel": "F1", "ylim": (0, 1.15), "yticks": np.linspace(0, 1, 6)}
_BASELINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}


def detectors(averages: Rows) -> Figure:
    """Return bars of each detector's F1, from the rows of `concept_averages`."""
    groups = grouped([row for row in averages if row["f1"] is not None], "supervision")
    figure, axes = panels(list(groups), "Test F1, weighted over concepts, with 95% intervals", 3.8)
    for name, panel in axes.items():
        rows = [row | {"vector": row["vector"] or "no vector"} for row in groups[name]]
        _bars(panel, rows, "detector", "vector", "f1", baseline="always yes")
        panel.set(title=f"Concepts labelled on {name}", **_F1_AXIS)
    return figure


def spans(rows: Rows) -> Figure:
    """Return bars of each concept's F1 over characters or pixels, from the rows of `span_scores`."""
    concepts = list(grouped(rows, "concept"))[: 2 * _MOST_ROWS]
    figure = blank(max(6.5, 2 + 0.8 * len(concepts)), 4.2, f"Test F1 over {rows[0]['unit']}, by what is marked")
    panel = tidy(figure.add_subplot(**_F1_AXIS))
    _bars(panel, [row for row in rows if row["concept"] in concepts], "concept", "method", "f1")
    return figure


def distributions(histograms: Rows, tails: Rows) -> Figure:
    """Return the histograms of token scores in and out of each concept, at each layer."""
    concepts = list(grouped(histograms, "concept"))[:_MOST_ROWS]
    layers = sorted(grouped(histograms, "layer"))
    layers = layers[:: -(-len(layers) // _MOST_LAYERS)]
    figure = blank(max(7, 1 + 2.2 * len(layers)), 1.2 + 1.5 * len(concepts), "Token scores in and out of each concept")
    grid = figure.subplots(len(concepts), len(layers), squeeze=False, sharey=True)
    described = {(row["concept"], row["layer"]): row for row in tails}
    for (row, column), axes in np.ndenumerate(grid):
        bins = [each for each in histograms if (each["concept"], each["layer"]) == (concepts[row], layers[column])]
        for side, colour in (("outside", "C7"), ("inside", "C1")):
            axes.fill_between(_of(bins, "score"), _of(bins, side), step="mid", color=colour, alpha=0.55, label=side)
        tail = described[concepts[row], layers[column]]
        axes.axvline(tail["outside_p99"], color="black", linestyle=":", label="99th percentile outside")
        tidy(axes).set(yscale="log", ylim=(1e-4, 1), ylabel=label(concepts[row]) * (column == 0))
        axes.set_title(f"layer {layers[column]}" + " (chosen)" * tail["chosen"], fontsize=9)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def sparsity(curves: Rows, baselines: Mapping[str, float | None]) -> Figure:
    """Return each concept's F1 against the sparsity, with a line for each layer and one for always saying yes."""
    groups = grouped(curves, "concept")
    figure, axes = panels(list(groups), "Test F1 against sparsity", 2.6, "concepts")
    for concept, panel in axes.items():
        for layer, rows in sorted(grouped(groups[concept], "layer").items()):
            panel.plot(_of(rows, "sparsity"), _of(rows, "f1"), marker=".", label=f"layer {layer}")
        if (baseline := baselines.get(concept)) is not None:
            panel.axhline(baseline, label="always yes", **_BASELINE)
        panel.set(title=label(concept), xscale="log", xlabel="Share of the positives kept", ylabel="F1", ylim=(0, 1))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def tails(rows: Rows) -> Figure:
    """Return the measured share of each tail against what two Gaussians would give."""
    names = {"token_share": "Tokens in the concept", "sample_share": "Positive samples"}
    figure, axes = panels(list(names), "The share past the 99th percentile, against two Gaussians", 3.8)
    for measure, panel in axes.items():
        panel.plot([0, 1], [0, 1], color="grey", linewidth=1)
        points = panel.scatter(_of(rows, f"null_{measure}"), _of(rows, measure), c=_of(rows, "layer"), s=18)
        panel.set(title=names[measure], xlabel="If both were normal", ylabel="Measured")
    figure.colorbar(points, label="Layer")
    return figure


def sinks(rows: Rows) -> Figure:
    """Return bars of where SuperActivators lie and how large they are, beside all tokens."""
    groups = grouped(rows, "measure")
    figure, axes = panels(list(groups), "Where SuperActivators lie, and how large they are", 3.6)
    for measure, panel in axes.items():
        shares = [
            {"bucket": bucket, "of": kind, "share": sum(_of(in_bucket, kind)) / max(1, sum(_of(groups[measure], kind)))}
            for kind in ("tokens", "superactivators")
            for bucket, in_bucket in grouped(groups[measure], "bucket").items()
        ]
        _bars(panel, shares, "bucket", "of", "share")
        panel.set(ylabel="Share", title="Position" if measure == "position" else "Norm, over the sample's median")
    return figure


def overlaps(rows: Rows) -> Figure:
    """Return bars of the pairs of concepts that share most SuperActivators."""
    pairs = [row for row in rows if row["concept"] < row["other"]]
    pairs = sorted(pairs, key=lambda row: -(row["superactivators"] or 0))[: 2 * _MOST_ROWS]
    figure = blank(max(6.5, 2 + 0.8 * len(pairs)), 4.6, "The pairs of concepts that share most SuperActivators")
    shares = [
        {"pair": f"{row['concept']} + {row['other']}", "of": kind, "share": row[kind]}
        for kind in ("labels", "superactivators")
        for row in pairs
    ]
    _bars(tidy(figure.add_subplot(ylabel="Shared tokens (Jaccard)")), shares, "pair", "of", "share")
    return figure


def errors(rows: Rows) -> Figure:
    """Return the rates of misses and false alarms, by the sample's length and the concept's size."""
    groups = grouped(rows, "measure")
    figure, axes = panels(list(groups), "Errors, over all concepts")
    for measure, panel in axes.items():
        buckets = dict(sorted(grouped(groups[measure], "at_least").items()))
        for part, whole in (("missed", "positives"), ("false_alarms", "negatives"))[: 1 + (measure == "length")]:
            rates = [sum(_of(bucket, part)) / (sum(_of(bucket, whole)) or np.nan) for bucket in buckets.values()]
            panel.plot(list(map(str, buckets)), rates, marker="o", label=f"{part.replace('_', ' ')}, of the {whole}")
        counted = "Labelled tokens" if measure == "size" else "Tokens"
        panel.set(xlabel=f"{counted} in the sample, at least", ylim=(0, 1.02))
        panel.legend(frameon=False)
    return figure


def shifts(rows: Rows) -> Figure:
    """Return bars of each concept's F1 in each condition."""
    concepts = list(grouped(rows, "concept"))[: 2 * _MOST_ROWS]
    figure = blank(max(6.5, 2 + 0.8 * len(concepts)), 4.2, "Test F1 in another context, or from another data set")
    shown = [row for row in rows if row["concept"] in concepts]
    _bars(tidy(figure.add_subplot(**_F1_AXIS)), shown, "concept", "condition", "f1", baseline="always yes")
    return figure


def localisation(rows: Rows) -> Figure:
    """Return bars of each explainer's token F1, insertion and deletion."""
    names = {"f1": "Token F1", "insertion": "Insertion (higher is better)", "deletion": "Deletion (lower is better)"}
    names = {name: title for name, title in names.items() if name == "f1" or rows[0][name] is not None}
    figure, axes = panels(list(names), "Localisation, averaged over concepts", 3.8)
    for measure, panel in axes.items():
        _bars(panel, rows, "explainer", "target", measure, baseline="every token" if measure == "f1" else None)
        panel.set(title=names[measure], ylabel="F1" if measure == "f1" else "Mean alignment")
    return figure


def _bars(axes: Axes, rows: Rows, across: str, colour: str, value: str, baseline: str | None = None) -> None:
    """baseline: what to call the rows' `baseline_f1`, which is then drawn across each group of bars."""
    rows = [row for row in rows if row[value] is not None]
    places = {name: list(grouped(of_place, colour)) for name, of_place in grouped(rows, across).items()}
    names = list(places)
    series = grouped(rows, colour)
    for number, (name, of_series) in enumerate(series.items()):
        beside = [[other for other in series if other in places[row[across]]] for row in of_series]
        width = 0.8 / max(map(len, beside))
        shifts = [(neighbours.index(name) - (len(neighbours) - 1) / 2) * width for neighbours in beside]
        at = np.add([names.index(row[across]) for row in of_series], shifts)
        axes.bar(at, _of(of_series, value), width, color=f"C{number}", label=label(name))
        if "ci_low" in of_series[0]:
            axes.vlines(at, _of(of_series, "ci_low"), _of(of_series, "ci_high"), color="black", linewidth=1)
    levels = {names.index(row[across]): row["baseline_f1"] for row in rows if row.get("baseline_f1") is not None}
    if baseline and levels:
        centres = np.array(list(levels))
        axes.hlines(list(levels.values()), centres - 0.5, centres + 0.5, label=baseline, **_BASELINE)
    axes.set_xticks(range(len(names)), list(map(label, names)), rotation=30, ha="right")
    axes.margins(y=0.15)  # Room for the legend.
    if series:
        axes.legend(frameon=False, fontsize=8, ncols=3)


def _of(rows: Rows, column: str) -> list[Any]:
    return [row[column] for row in rows]
