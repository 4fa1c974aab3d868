"""A run of `distill`, for a person."""

from rich.console import Console

from spanwise.workflows.display import counted, footer
from spanwise.workflows.distill.tables import DistillSummary
from spanwise.workflows.engine.result import Run


def show(console: Console, run: Run) -> None:
    """Print the matcher's version and its loss."""
    trained = run.summary_as(DistillSummary)
    console.print(
        f"{run.name}@{trained.version}: {counted(trained.steps, 'step')} on {counted(trained.tokens, 'token')}, "
        f"validation loss {trained.validation_loss:.3f}"
    )
    footer(console, run, "curves")
