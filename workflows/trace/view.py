"""A run of `trace`, for a person."""

from rich.console import Console

from spanwise.workflows.display import footer, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked
from spanwise.workflows.trace.tables import TraceSummary


def show(console: Console, run: Run) -> None:
    """Print how much of each data set is in the index."""
    rows = [
        [row["dataset"], row["items"], row["items_with_spans"], f"{row['coverage'] or 0:7.2%}", row["longest"]]
        for row in run.summary_as(TraceSummary).datasets
    ]
    console.print(text_table(["dataset", "items", "with a span", "tokens covered", "longest match"], rows))
    footer(console, run, "traces, trace_scores")


def evidence(run: StoredRun) -> Evidence:
    """Return the longest spans."""
    exhibits = [
        Exhibit(f"{row['item']}: {row['tokens']:,} tokens, also in {row['document']}", marked(row["text"]))
        for row in run.examples("select * from traces where run_id = ? order by tokens desc, item, char_start")
    ]
    return Evidence("The longest verbatim spans.", exhibits)
