"""What the view of every workflow ends with, and how it shows an estimate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Console

from spanwise.display.text import counted

if TYPE_CHECKING:
    from spanwise.workflows.engine.result import Run


def footer(console: Console, run: Run, tables: str = "") -> None:
    if left_out := run.summary.get("left_out"):
        console.print(
            "Left out: " + ", ".join(counted(count, f"{reason} record") for reason, count in left_out.items())
        )
    total, startup = sum(run.timings.values()), run.timings["startup"]
    where = f" Tables: {tables}." if tables else ""
    console.print(f"Run {run.run_id} took {total:.1f} s, {startup:.1f} s of it to start.{where}", style="dim")


def shown(value: float | None, form: str = ".3f") -> str:
    return "" if value is None else f"{value:{form}}"


def interval(row: Mapping[str, Any], form: str = ".3f") -> str:
    return "" if row.get("ci_low") is None else f"{row['ci_low']:{form}} to {row['ci_high']:{form}}"
