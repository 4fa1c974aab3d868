"""A run of `trace`, for a person."""

from rich.console import Console

from spanwise.workflows.display import footer, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.trace.tables import TraceSummary


def show(console: Console, run: Run) -> None:
    """Print how much of each data set is in the index."""
    summary = run.summary_as(TraceSummary)
    rows = [
        [row["dataset"], row["items"], row["items_with_spans"], f"{row['coverage'] or 0:7.2%}", row["longest"]]
        for row in summary.datasets
    ]
    console.print(text_table(["dataset", "items", "with a span", "tokens covered", "longest match"], rows))
    footer(console, run, "traces, trace_scores, trace_texts" + ", trace_documents" * summary.rare)
