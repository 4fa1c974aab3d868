"""Runs, rows and the workspace's contents, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pyarrow as pa
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from spanwise.workflows.display import column_names, counted, printable, row_tuples, status_text, text_table

if TYPE_CHECKING:
    from spanwise.workflows.admin.removal import Removal
    from spanwise.workflows.admin.verify import Verification


_MOST_ROWS = 1000


def show_usage(console: Console, items: pa.Table) -> None:
    """Print each stored item with its size."""
    rows = [
        [row["item"], Text(decimal(row["bytes"]), justify="right"), row["modified"], row["note"]]
        for row in items.to_pylist()
    ]
    console.print(text_table(["item", "size", "modified (UTC)", "note"], rows))


def show_removal(console: Console, removal: Removal) -> None:
    """Print what was removed, or would be."""
    show_usage(console, removal.items)
    items = counted(len(removal.items), "item")
    freed = removal.freed_bytes
    console.print(f"{items} would be removed." if freed is None else f"Removed {items}, which freed {decimal(freed)}.")


def show_runs(console: Console, runs: pa.Table) -> None:
    """Print each run with its status and its time."""

    def row(run: dict[str, Any]) -> list[Any]:
        seconds = round((run["finished_at"] - run["started_at"]).total_seconds(), 1) if run["finished_at"] else ""
        return [run["run_id"], run["workflow"], run["name"], status_text(run["status"]), seconds]

    console.print(text_table(["run_id", "workflow", "name", "status", "seconds"], map(row, runs.to_pylist())))


def show_rows(console: Console, result: pa.Table) -> None:
    """Print the first rows of a query's result."""
    console.print(text_table(column_names(result), row_tuples(result.slice(0, _MOST_ROWS))))
    if len(result) > _MOST_ROWS:
        console.print(f"These are the first {_MOST_ROWS:,} of {len(result):,} rows; --json prints all.", style="dim")


def show_verification(console: Console, verification: Verification) -> None:
    """Print each damaged part with its remedy."""
    for problem in verification.problems:
        subject = Text(problem.subject, "bold red")
        console.print(Text.assemble(subject, f": {printable(problem.fault)}.\n  {problem.remedy}"))
    console.print(f"Checked {counted(verification.checked, 'part')}: {len(verification.problems) or 'none'} damaged.")
