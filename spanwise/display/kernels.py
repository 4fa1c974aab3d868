"""The results of `finetune` and `style`, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from spanwise.display.runs import footer, interval, shown
from spanwise.display.tables import table
from spanwise.display.text import counted, printable

if TYPE_CHECKING:
    from spanwise.workflows.engine.result import Run


def show_finetune(console: Console, run: Run) -> None:
    from spanwise.tasks.twikers.finetune.recipe import SWEPT

    for name, task in run.summary["tasks"].items():
        columns = ", ".join(task["texts"]) + f" -> {task['target']}" * bool(task["target"])
        sizes = f"{counted(task['examples'], 'example')} to train on, {task['scored']:,} scored"
        console.print(Text(printable(f"{name}: {task['kind']} ({columns}), {sizes}")))
    scores = run.summary["scores"]
    varied = [key for key in SWEPT if len({row[key] for row in scores}) > 1]
    found = [
        [
            *(row[key] for key in ("task", "metric", *varied, "variant", "seeds")),
            shown(row["mean"]) or "undefined",
            shown(row.get("difference"), "+.3f"),
            interval(row, "+.3f"),
        ]
        for row in scores
    ]
    console.print("", table(["task", "metric", *varied, "variant", "seeds", "mean", "from off", "95% interval"], found))
    console.print(Text(f"To predict: spanwise.load_adapter({[*run.summary['adapters']][-1]!r}).predict([...])"))
    footer(console, run, "finetune_comparison, finetune_scores, finetune_predictions, trials")


def show_style(console: Console, run: Run) -> None:
    made = run.summary
    console.print(f"{counted(made['parts'], 'part')} of {counted(made['tokens'], 'token')} each")
    columns = {"v_measure": "V-measure", "v_low": "worst start", "v_median": "median", "v_high": "best"}
    columns["attribution"] = "nearest part right"
    found = [
        [row["features"], *("" if row[key] is None else f"{row[key]:.2f}" for key in columns)] for row in made["scores"]
    ]
    console.print(table(["features", *columns.values()], found))
    footer(console, run, "style_scores, style_clusters, style_profiles, style_kernels")
