"""The look that all figures share. Matplotlib is imported on first use, and never through `pyplot`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 12


def blank(width: float, height: float, title: str) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure


def panels(names: Sequence[str], title: str, height: float = 3.1) -> tuple[Figure, dict[str, Axes]]:
    """Make a figure with a panel for each name, as far as they stay legible."""
    shown = names[:MOST_PANELS]
    columns = min(3, len(shown))
    rows = math.ceil(len(shown) / columns)
    note = f" (the first {len(shown)} of {len(names)} data sets)" if len(names) > len(shown) else ""
    figure = blank(max(6.5, 4.6 * columns), 0.8 + height * rows, title + note)
    return figure, {name: tidy(figure.add_subplot(rows, columns, number)) for number, name in enumerate(shown, 1)}


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def label(text: str) -> str:
    """Make a user's text safe to draw: short, and with no dollar sign read as mathematics."""
    return (text if len(text) <= 42 else f"{text[:39]}...").replace("$", r"\$")
