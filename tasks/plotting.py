"""The look that all figures share. Matplotlib is imported on first use, and never through `pyplot`."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes
    from PIL.Image import Image

Figure: TypeAlias = "matplotlib.figure.Figure"  # For annotations, which then need no Matplotlib.

MOST_PANELS = 12
LINE_CHARACTERS = 100


def blank(width: float, height: float, title: str) -> Figure:
    """Return an empty figure of this size in inches."""
    import matplotlib.figure

    figure = matplotlib.figure.Figure((width, height), layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure


def panels(
    names: Sequence[str], title: str, height: float = 3.1, kind: str = "data sets"
) -> tuple[Figure, dict[str, Axes]]:
    """Make a figure with a panel for each name, as far as they stay legible."""
    shown = names[:MOST_PANELS]
    columns = min(3, len(shown))
    rows = math.ceil(len(shown) / columns)
    note = f" (the first {len(shown)} of {len(names)} {kind})" if len(names) > len(shown) else ""
    figure = blank(max(6.5, 4.6 * columns), 0.8 + height * rows, title + note)
    return figure, {name: tidy(figure.add_subplot(rows, columns, number)) for number, name in enumerate(shown, 1)}


def tidy(axes: Axes) -> Axes:
    """Return `axes`, with a light grid and no frame at the top or the right."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def label(text: str) -> str:
    """Make a user's text safe to draw: short, with escapes for control characters, and with no mathematics."""
    text = "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
    return (text if len(text) <= 42 else f"{text[:39]}...").replace("$", r"\$")


def data_address(image: Image, size: tuple[int, int]) -> str:
    """Return an image as a page embeds it, shrunk to fit `size`. As WebP, a figure takes a third of its PNG's bytes."""
    small = image.convert("RGB")
    small.thumbnail(size)
    small.save(stored := io.BytesIO(), "WEBP", quality=85, method=2)
    return f"data:image/webp;base64,{base64.b64encode(stored.getvalue()).decode()}"


def write_shaded(
    axes: Axes, tokens: Sequence[tuple[str, float]], shade: Any, line: float, underlined: Sequence[bool] = ()
) -> float:
    """Write tokens from `line` down, each on the colour that `shade` gives its value. Return the last line used."""
    from matplotlib import font_manager
    from matplotlib.patches import Rectangle

    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family="monospace")))
    column = 0
    for number, (text, value) in enumerate(tokens):
        if column > LINE_CHARACTERS - 12 and (text.startswith(" ") or column + len(text) > LINE_CHARACTERS):
            column = 0
            line = line + 1
        axes.add_patch(Rectangle((column, line - 0.45), len(text), 0.9, color=shade.to_rgba(value), linewidth=0))
        if underlined and underlined[number]:
            axes.plot([column, column + len(text)], [line + 0.45] * 2, color="C0", linewidth=2, solid_capstyle="butt")
        style: dict[str, Any] = {"family": "monospace", "color": "white" if shade.norm(value) > 0.65 else "black"}
        for offset, letter in enumerate(text):  # One by one, so that the boxes fit whatever the font.
            if not letter.isspace():
                drawn = letter if font.get_char_index(ord(letter)) else "\N{WHITE SQUARE}"
                axes.text(column + offset + 0.5, line, drawn, ha="center", va="center_baseline", **style)
        column += len(text)
    return line
