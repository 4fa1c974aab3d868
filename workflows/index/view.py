"""A run of `index` or `compact`, for a person."""

from rich.console import Console

from spanwise.workflows.display import counted, footer
from spanwise.workflows.engine.result import Run
from spanwise.workflows.index.tables import CompactSummary, IndexSummary


def show(console: Console, run: Run) -> None:
    """Print the index's version and size."""
    built = run.summary_as(IndexSummary)
    console.print(
        f"{run.name}@{built.version}: {counted(built.tokens, 'token')} in {counted(built.documents, 'document')}, "
        f"{counted(built.shards, 'shard')} ({built.shards_reused} reused), {built.bytes / 1e6:,.1f} MB"
    )
    footer(console, run)


def show_compact(console: Console, run: Run) -> None:
    """Print the new version, and how many shards it has."""
    merged = run.summary_as(CompactSummary)
    console.print(
        f"{run.name}@{merged.version}: {counted(merged.shards, 'shard')} in place of {merged.shards_before:,}, "
        f"{merged.bytes / 1e6:,.1f} MB"
    )
    footer(console, run)
