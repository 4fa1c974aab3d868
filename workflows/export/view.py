"""The result of `export`, for a person."""

from rich.console import Console

from spanwise.workflows.display import printable
from spanwise.workflows.export.run import Export


def show(console: Console, export: Export) -> None:
    """Print what was merged, and where it is."""
    console.print(printable(f"Merged {export.adapter} into {export.model}, in {export.dtype}: {export.path}"))
