"""Which view shows each command's result to a person."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING, Any

from rich.console import Console

from spanwise.display import gim, kernels, managing
from spanwise.display.concepts import show_concepts, show_detections
from spanwise.display.encoding import show_encoding
from spanwise.display.evidence import show_explanation
from spanwise.display.language_models import show_agreement, show_generations
from spanwise.display.text import printable

if TYPE_CHECKING:
    from spanwise.workflows.demo.run import Tour


def _demo(console: Console, tour: Tour) -> None:
    program = "spanwise" if which("spanwise") else shlex.quote(str(Path(sys.executable).with_name("spanwise")))
    console.print("\nOne prediction, and the spans behind it\n", style="bold underline")
    show_explanation(console, tour.explanation)
    console.print("\nThe scores, from DuckDB\n", style="bold underline")
    console.print(tour.query + "\n", style="dim")
    managing.show_rows(console, tour.scores)
    console.print("\nOpen the report, which has every workflow's tables, figures and evidence:\n")
    console.print(f"  {printable(tour.report)}", style="bold", soft_wrap=True)
    console.print("\nTo see the runs and their figures in the MLflow UI:\n")
    console.print(f"  {program} ui --workspace {shlex.quote(tour.workspace)}", style="bold", soft_wrap=True)


VIEWS: dict[str, Callable[[Console, Any], None]] = {
    "index": gim.show_index,
    "count": gim.show_count,
    "search": gim.show_search,
    "explain": show_explanation,
    "distill": gim.show_distill,
    "embed": gim.show_embed,
    "evaluate": gim.show_evaluate,
    "trace": gim.show_trace,
    "generate": show_generations,
    "agreement": show_agreement,
    "finetune": kernels.show_finetune,
    "style": kernels.show_style,
    "concepts": show_concepts,
    "detect": show_detections,
    "encode": show_encoding,
    "run": managing.show_study,
    "submit": managing.show_jobs,
    "jobs": managing.show_jobs,
    "runs": managing.show_runs,
    "sql": managing.show_rows,
    "report": managing.show_report,
    "ui": lambda console, result: None,
    "verify": managing.show_verification,
    "usage": managing.show_usage,
    "remove": managing.show_removal,
    "demo": _demo,
}
