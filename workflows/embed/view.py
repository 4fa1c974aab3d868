"""A run of `embed`, for a person."""

from rich.console import Console

from spanwise.workflows.display import counted, footer
from spanwise.workflows.embed.tables import EmbedSummary
from spanwise.workflows.engine.result import Run


def show(console: Console, run: Run) -> None:
    """Print the fuzzy index's size."""
    built = run.summary_as(EmbedSummary)
    console.print(
        f"The fuzzy index of {run.name}: {counted(built.positions, 'position')} "
        f"in {counted(built.parts, 'part')} ({built.parts_reused} reused), {built.bytes / 1e6:,.1f} MB"
    )
    footer(console, run)
