"""Figures of encoding models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.plotting import Figure, blank, label, panels, tidy
from spanwise.tasks.rows import Rows, grouped

_SLICES = 6


def means(rows: Rows, names: Mapping[str, str]) -> Figure:
    """Return each subject's mean r for each model, with its interval.

    names: a short one for each model.
    """
    subjects = grouped(rows, "subject")
    figure, axes = panels(list(subjects), "Mean r over voxels, with 95% intervals", 1.4 + 0.3 * len(names), "subjects")
    for subject, panel in axes.items():
        columns = {column: [row[column] for row in subjects[subject]] for column in ("model", "r", "ci_low", "ci_high")}
        panel.hlines(at := range(len(columns["r"])), columns["ci_low"], columns["ci_high"])
        panel.plot(columns["r"], at, "o")
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set_yticks(at, [label(names[model]) for model in columns["model"]])
        panel.set(title=label(subject), xlabel="r", ylim=(len(at) - 0.5, -0.5))
    return figure


def histograms(scores: Mapping[str, Mapping[str, Floats]]) -> Figure:
    """Return a histogram of r for each subject and model.

    scores: for each subject and model, the voxels' r.
    """
    figure, axes = panels(list(scores), "The voxels' correlations", 3.4, "subjects")
    for subject, panel in axes.items():
        edges = np.histogram_bin_edges(np.concatenate(list(scores[subject].values())), 30).tolist()
        for model, r in scores[subject].items():
            panel.hist(r, edges, histtype="step", label=label(model))
        panel.set(title=label(subject), xlabel="r", ylabel="Voxels")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def model_against_model(pairs: Mapping[tuple[str, str], tuple[Floats, Floats]]) -> Figure:
    """Return a scatter of the voxels' r for each pair of models."""
    figure, axes = panels(list(map(str, pairs)), "Each voxel's r, model against model", 3.8, "pairs")
    for panel, ((model, against), (first, second)) in zip(axes.values(), pairs.items(), strict=False):
        panel.scatter(second, first, s=6, alpha=min(0.8, 30 / np.sqrt(len(first))), linewidths=0, rasterized=True)
        panel.axline((0, 0), slope=1, color="black", linewidth=0.8)
        panel.set(xlabel=label(against), ylabel=label(model))
    return figure


def slices(volume: np.ndarray, sizes: Sequence[float], title: str) -> Figure:
    """Return a few axial slices of a map.

    volume: in the RAS orientation, with zeros outside the mask; sizes: of a voxel.
    """
    filled = np.flatnonzero(volume.any(axis=(0, 1)))
    largest = float(np.abs(volume).max())
    steps = np.linspace(0, len(filled), _SLICES + 1)[1:-1].astype(int)
    chosen = sorted({*filled[steps].tolist(), int(volume.max(axis=(0, 1)).argmax())})
    heading = f"{label(title)}: r in axial slices, the subject's left on the left"
    figure = blank(max(6.5, 1.5 + 2 * len(chosen)), 3.2, heading)
    for axes, at in zip(figure.subplots(1, len(chosen), squeeze=False)[0], chosen, strict=True):
        style: dict[str, Any] = {"origin": "lower", "cmap": "RdBu_r", "vmin": -largest, "vmax": largest}
        image = axes.imshow(np.ma.masked_equal(volume[:, :, at].T, 0), aspect=sizes[1] / sizes[0], **style)
        axes.set(title=f"slice {at}", xticks=[], yticks=[], facecolor="0.85")
    figure.colorbar(image, ax=figure.axes, label="r", shrink=0.8)
    return figure


def lags(volumes_back: Ints) -> Figure:
    """Return a histogram of how many volumes back the matches lie."""
    figure = blank(6.5, 3.6, "How far back the induction matches lie")
    axes = tidy(figure.add_subplot(xlabel="Volumes back", ylabel="Test volumes"))
    step = 1 + volumes_back.max() // 80
    axes.hist(volumes_back, np.arange(0, volumes_back.max() + 2 + step, step).tolist())
    return figure
