"""A run of `ngrams`, for a person."""

from rich.console import Console

from spanwise.workflows.display import footer, quoted, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.ngrams.tables import SUMMARY_RANKS, NgramsSummary


def show(console: Console, run: Run) -> None:
    """Print the most frequent n-grams of each length."""
    summary = run.summary_as(NgramsSummary)
    rows = ([row["length"], row["rank"], row["count"], quoted(row["text"])] for row in summary.ngrams)
    console.print(text_table(["length", "rank", "count", "text"], rows))
    if len(summary.ngrams) < summary.rows:
        console.print(f"These are the first {SUMMARY_RANKS} of each length. The table has all {summary.rows:,}.")
    footer(console, run, "top_ngrams")
