"""A run of `index`, for a person."""

from rich.console import Console

from spanwise.workflows.display import counted, footer
from spanwise.workflows.engine.result import Run
from spanwise.workflows.index.tables import IndexSummary


def show(console: Console, run: Run) -> None:
    """Print the index's version and size."""
    built = run.summary_as(IndexSummary)
    console.print(
        f"{run.name}@{built.version}: {counted(built.tokens, 'token')} in {counted(built.documents, 'document')}, "
        f"{counted(built.shards, 'shard')} ({built.shards_reused} reused), {built.bytes / 1e6:,.1f} MB"
    )
    footer(console, run)
