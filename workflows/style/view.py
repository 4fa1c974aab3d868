"""A run of `style`, for a person."""

from rich.console import Console

from spanwise.tasks.rows import Row
from spanwise.workflows.display import counted, footer, number_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.style.tables import StyleSummary

_TABLES = {"twiker": "style_kernels", "gradient": "style_gradients"}


def show(console: Console, run: Run) -> None:
    """Print how well each kind of feature tells the labels apart, beside chance."""
    summary = run.summary_as(StyleSummary)
    console.print(f"{counted(summary.parts, 'part')} of {counted(summary.tokens, 'token')} each")
    names = ["features", "V-measure", "chance", "its 95%", "over the starts", "nearest right", "chance"]
    console.print(text_table(names, map(_cells, summary.scores)))
    tables = ["style_scores", "style_clusters", "style_profiles"]
    tables += [_TABLES[row["features"]] for row in summary.scores if row["features"] in _TABLES]
    footer(console, run, ", ".join(tables))


def _cells(row: Row) -> list[str]:
    def texts(*columns: str) -> list[str]:
        return [number_text(row[column], ".2f") for column in columns]

    starts = "" if row["v_measure"] is None else " to ".join(texts("v_low", "v_high"))
    clusters = texts("v_measure", "v_chance", "v_chance_high")
    return [row["features"], *clusters, starts, *texts("attribution", "attribution_chance")]
