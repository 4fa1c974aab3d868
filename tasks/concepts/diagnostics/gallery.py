"""Samples with their token scores drawn on them: a test split's hits and errors, and what `detect` finds."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import cm, colors
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts.images import as_rgb, open_image
from spanwise.tasks.plotting import LINE_CHARACTERS, Figure, blank, label, write_shaded
from spanwise.tasks.rows import Rows, grouped

_OUTCOMES = ("hit", "miss", "false alarm")


def sentences(examples: Rows) -> Figure:
    """Return the example texts, with each token shaded by its score."""
    figure = blank(11, 2, "Dark tokens are SuperActivators, and underlined ones are labelled")
    axes = figure.add_subplot()
    line = 0.0
    shade = cm.ScalarMappable(colors.Normalize(0, 1), "Oranges")
    for concept, of_concept in grouped(examples, "concept").items():
        axes.text(-13, line, label(concept), fontweight="bold", va="center")
        for example in of_concept:
            text = example["content"]
            ends = [example["places"][0][0], *(end for _, end in example["places"])]
            pieces = [text[start:end][:24] for start, end in pairwise(ends)]
            axes.text(-13, line + 1, example["outcome"], color="grey", va="center")
            tokens = list(zip(pieces, _heat(example["scores"], example["threshold"]), strict=True))
            line = write_shaded(axes, tokens, shade, line + 1, example["inside"]) + 0.2
        line += 1.4
    axes.set(xlim=(-13, LINE_CHARACTERS), ylim=(line - 0.8, -0.6))
    axes.set_axis_off()
    figure.set_figheight(0.8 + 0.25 * line)
    return figure


def photos(examples: Rows) -> Figure:
    """Return the example images, each under a heat map of its patches' scores."""
    groups = grouped(examples, "concept")
    title = "Patch scores: red boxes are SuperActivators, white dots are labelled"
    figure = blank(max(7.5, 2.6 * len(groups)), 7.4, title)
    grid = figure.subplots(len(_OUTCOMES), len(groups), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for column, of_concept in enumerate(groups.values()):
        for example in of_concept:
            axes = grid[_OUTCOMES.index(example["outcome"]), column]
            heat = _heat(example["scores"], example["threshold"])
            corners = _photo(axes, example, heat, heat == 1)
            axes.scatter(*corners[example["inside"]].mean(axis=1).T, s=2, color="white", linewidths=0)
            axes.set_title(f"{label(example['concept'])}: {example['outcome']}", fontsize=10)
    return figure


def heat_maps(exhibits: Rows) -> Figure:
    """Return the images that `detect` draws, each under a heat map of one concept."""
    columns = min(4, len(exhibits))
    rows = -(-len(exhibits) // columns)
    figure = blank(max(6.5, 3.2 * columns), 0.5 + 3 * rows, "Patch scores: red boxes are detected")
    for number, exhibit in enumerate(exhibits, 1):
        axes = figure.add_subplot(rows, columns, number)
        _photo(axes, exhibit, _heat(exhibit["scores"], exhibit["heat_threshold"]), np.array(exhibit["marked"]))
        verdict = label(exhibit["concept"]) + ("" if exhibit["detected"] else ": not detected")
        axes.set_title(f"{verdict}\n{label(exhibit['document'][-40:])}", fontsize=9)
        axes.set_axis_off()
    return figure


def _photo(axes: Axes, example: Mapping[str, Any], heat: np.ndarray, outlined: np.ndarray) -> np.ndarray:
    """Draw an image under its patches' `heat`, and return their corners."""
    boxes = np.array(example["places"])
    image = as_rgb(open_image(Location(example["content"])))
    size = image.size
    image.thumbnail((480, 480))
    axes.imshow(image, extent=(0, size[0], size[1], 0))
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    shading = PolyCollection(list(corners), array=heat, cmap="inferno", clim=(0, 0.8), alpha=0.45, linewidths=0)
    axes.add_collection(shading)
    axes.add_collection(PolyCollection(list(corners[outlined]), facecolors="none", edgecolors="red", linewidths=0.9))
    return corners


def _heat(of_tokens: Sequence[float], cutoff: float | None) -> np.ndarray:
    """Rise from 0 at a sample's lowest score to 0.55 just under the threshold, and jump to 1 at it."""
    scores = np.array(of_tokens)
    threshold = scores.max() + 1e-6 if cutoff is None else cutoff
    rising = (scores - scores.min()) / max(threshold - scores.min(), 1e-9)
    return np.where(scores >= threshold, 1, 0.55 * rising**2)
