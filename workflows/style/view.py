"""A run of `style`, for a person."""

from rich.console import Console

from spanwise.workflows.display import counted, footer, number_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.style.tables import StyleSummary


def show(console: Console, run: Run) -> None:
    """Print how well each kind of feature tells the labels apart."""
    summary = run.summary_as(StyleSummary)
    console.print(f"{counted(summary.parts, 'part')} of {counted(summary.tokens, 'token')} each")
    columns = {"v_measure": "V-measure", "v_low": "worst start", "v_median": "median", "v_high": "best"}
    columns["attribution"] = "nearest part right"
    rows = [[row["features"], *(number_text(row[key], ".2f") for key in columns)] for row in summary.scores]
    console.print(text_table(["features", *columns.values()], rows))
    footer(console, run, "style_scores, style_clusters, style_profiles, style_kernels")
