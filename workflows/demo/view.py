"""The end of the tour, for a person."""

import shlex
import sys
from pathlib import Path
from shutil import which

from rich.console import Console

from spanwise.workflows.admin.view import show_rows
from spanwise.workflows.demo.run import Tour
from spanwise.workflows.display import printable


def show(console: Console, tour: Tour) -> None:
    """Print the scores, and where to look next."""
    program = "spanwise" if which("spanwise") else shlex.quote(str(Path(sys.executable).with_name("spanwise")))
    console.print("\nEvery result is a row in DuckDB, such as GIM's scores\n", style="bold underline")
    console.print(tour.query + "\n", style="dim")
    show_rows(console, tour.scores)
    console.print("\nOpen the report, which has the findings, with their figures and evidence:\n")
    console.print(f"  {printable(tour.report)}", style="bold", soft_wrap=True)
    console.print("\nTo see the runs and their figures in the MLflow UI:\n")
    console.print(f"  {program} ui --workspace {shlex.quote(tour.workspace)}", style="bold", soft_wrap=True)
