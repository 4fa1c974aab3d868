"""Agreement by the length of the match, and examples side by side."""

from collections.abc import Sequence

import numpy as np

from spanwise.tasks.gim.agreement.measuring import DROP
from spanwise.tasks.plotting import LINE_CHARACTERS, Figure, blank, label, tidy, write_shaded
from spanwise.tasks.rows import Rows, grouped

_SPANS = {"gim": ("GIM's spans", "C1"), "random": ("random spans", "C7"), "recent": ("the most recent tokens", "C0")}
_SCOPES = {"all": "All tokens", "content": "Without the start,\npunctuation and suffix"}
_MARGIN = 22


def by_match_length(scores: Rows) -> Figure:
    """Return each measure against the length of the match, for GIM's spans and the baselines."""
    measures = grouped([row for row in scores if row["predictions"] == "all" and row["matches"] != "all"], "measure")
    figure = blank(max(7, 1 + 3 * len(measures)), 6, "GIM's spans against others of the same size")
    grid = figure.subplots(len(_SCOPES), len(measures), squeeze=False)
    for column, (measure, rows) in enumerate(measures.items()):
        for axes, scope in zip(grid[:, column], _SCOPES, strict=True):
            in_scope = [row for row in rows if row["scope"] == scope]
            for name, (legend, colour) in _SPANS.items():
                axes.plot(
                    [row["matches"] for row in in_scope],
                    [row[name] for row in in_scope],
                    "o-",
                    color=colour,
                    label=legend,
                )
            tidy(axes).set(xlabel="Tokens matched exactly", ylabel=_SCOPES[scope] * (column == 0))
        grid[0, column].set_title("drop in probability" if measure == DROP else f"share of {measure}", fontsize=10)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def examples(cases: Sequence[Rows]) -> Figure:
    """Return each case's tokens, shaded by each attribution.

    cases: each one's rows of `attributions`.
    """
    from matplotlib import cm, colors

    figure = blank(12, 2, "Shaded by positive attribution; GIM's spans are underlined")
    axes = figure.add_subplot()
    line = 0.0
    shade = cm.ScalarMappable(colors.Normalize(0, 1), "Oranges")
    for rows in cases:
        model, gim = (label(ascii(rows[0][name])) for name in ("predicted_text", "gim_text"))
        title = f"Match of {rows[0]['match_length']}: the model predicts {model}, and GIM {gim}"
        axes.text(-_MARGIN, line, title, fontweight="bold", va="center")
        for row in rows:
            heat = np.maximum(row["attributions"][1:], 0)  # The start token would outshine the text.
            tokens = zip((text[:24] for text in row["token_texts"][1:]), heat / (heat.max() or 1), strict=True)
            axes.text(-_MARGIN, line + 1, row["method"], color="grey", va="center")
            line = write_shaded(axes, list(tokens), shade, line + 1, row["in_spans"][1:]) + 0.4
        line += 1.4
    axes.set(xlim=(-_MARGIN, LINE_CHARACTERS), ylim=(line - 0.8, -0.6))
    axes.set_axis_off()
    figure.set_figheight(0.8 + 0.22 * line)
    return figure
