"""Figures of encoding models."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.plotting import Figure, blank, label, panels, tidy
from spanwise.tasks.rows import Rows, grouped

_SLICES = 6
_MOST_REGIONS = 30


def means(rows: Rows, names: Mapping[str, str]) -> Figure:
    """Return each subject's mean r for each model, with its interval.

    names: a short one for each model.
    """
    subjects = grouped(rows, "subject")
    title = "Mean r over voxels, with 95% intervals"
    if len(names) == 1:  # Then one panel has room for all the subjects.
        subjects = {next(iter(names.values())): [{**row, "model": row["subject"]} for row in rows]}
        names = {row["subject"]: row["subject"] for row in rows}
    figure, axes = panels(list(subjects), title, 1.4 + 0.3 * len(names), "subjects")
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


def regions(rows: Rows, people: Mapping[str | None, Sequence[float]], model: str) -> Figure:
    """Return the group's mean r in each region, with each person's and the between-subject ceiling.

    rows: of `group_scores`, for one model; people: each region's scores.
    """
    shown = [rows[0], *sorted(rows[1:], key=lambda row: -row["r"])[:_MOST_REGIONS]]
    note = f", the best {_MOST_REGIONS} of {len(rows) - 1:,}" * (len(shown) < len(rows))
    figure = blank(7.5, 1.9 + 0.36 * len(shown), f"Mean r across {rows[0]['subjects']} people{note}")
    axes = tidy(figure.add_subplot(xlabel=f"r of {label(model)}", ylim=(len(shown) - 0.5, -0.5)))
    for at, row in enumerate(shown):
        if row.get("ceiling") is not None:
            width = row["ceiling_upper"] - row["ceiling"]
            axes.barh(at, width, 0.7, row["ceiling"], color="0.85", label="between-subject ceiling")
        scores = people[row["region"]]
        axes.plot(scores, at + np.linspace(-0.2, 0.2, len(scores)), ".", color="C0", alpha=0.5, label="a person")
        axes.plot([row.get("ci_low", np.nan), row.get("ci_high", np.nan)], [at, at], color="black")
        axes.plot(row["r"], at, "o", color="black", label="mean, with its 95% interval")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(shown)), [label(row["region"] or "all") for row in shown])
    handles, labels = axes.get_legend_handles_labels()
    named = dict(zip(labels, handles, strict=True))
    figure.legend(named.values(), named, loc="outside lower center", ncols=3, frameon=False)
    return figure


def layer_curve(rows: Rows) -> Figure:
    """Return the test r and the training R2 at each layer, for each subject and as their mean."""
    figure, axes = panels(["r", "cv_r2"], "Scores by layer", 3.4)
    subjects = list(grouped(rows, "subject").values())
    layers = [row["layer"] for row in subjects[0]]
    titles = {"r": "Held-out r", "cv_r2": "Training R\N{SUPERSCRIPT TWO}, which chooses the layer"}
    for column, panel in axes.items():
        scores = np.array([[row[column] for row in of_subject] for of_subject in subjects])
        if len(subjects) > 1:
            panel.plot(layers, scores.T, color="C0", alpha=0.3, linewidth=1)
        panel.plot(layers, scores.mean(axis=0), "o-", color="black")
        panel.set(title=titles[column], xlabel="Layer", xticks=layers)
    if len(subjects) == 1:
        low, high = ([row[bound] for row in rows] for bound in ("ci_low", "ci_high"))
        axes["r"].fill_between(layers, low, high, alpha=0.2, linewidth=0)
    return figure


def brain(r: Any, significant: Any, background: Any, title: str) -> Figure:
    """Return axial slices of a map of r, above the same with only its significant voxels. All are nibabel's images."""
    from nibabel import as_closest_canonical
    from nilearn.plotting import plot_stat_map

    upright = as_closest_canonical(r)
    values = upright.get_fdata()
    filled = np.flatnonzero(values.any(axis=(0, 1)))
    steps = np.linspace(0, len(filled), _SLICES + 1)[1:-1].astype(int)
    chosen = sorted({*filled[steps].tolist(), int(values.max(axis=(0, 1)).argmax())})
    middle = (np.array(values.shape[:2]) - 1) / 2
    heights = [float(upright.affine[2] @ [*middle, at, 1]) for at in chosen]
    figure = blank(max(6.5, 1.5 + 1.9 * len(chosen)), 6.4, label(title))
    figure.set_layout_engine("none")  # nilearn places its own axes.
    count = np.count_nonzero(significant.get_fdata())
    rows = {"r in every voxel": r, f"r where q \N{LESS-THAN OR EQUAL TO} 0.05: {count:,} voxels": significant}
    for bottom, (heading, image) in zip((0.48, 0.02), rows.items(), strict=True):
        figure.text(0.02, bottom + 0.42, heading)
        with warnings.catch_warnings(action="ignore"):  # Of an empty map, which the heading explains.
            plot_stat_map(
                image,
                background,
                cut_coords=heights,
                display_mode="z",
                figure=figure,
                axes=(0.02, bottom, 0.95, 0.4),
                vmax=float(np.abs(values).max()),
                symmetric_cbar=True,
                colorbar=bool(image.get_fdata().any()),
                black_bg=False,
                resampling_interpolation="nearest",
            )
    return figure


def lags(volumes_back: Ints) -> Figure:
    """Return a histogram of how many volumes back the matches lie."""
    figure = blank(6.5, 3.6, "How far back the induction matches lie")
    axes = tidy(figure.add_subplot(xlabel="Volumes back", ylabel="Test volumes"))
    step = 1 + volumes_back.max() // 80
    axes.hist(volumes_back, np.arange(0, volumes_back.max() + 2 + step, step).tolist())
    return figure
