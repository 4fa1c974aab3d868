"""A run of `finetune`, for a person."""

import math

from rich.console import Console

from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.recipe import SWEPT
from spanwise.workflows.display import counted, estimate_texts, footer, number_text, printable, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.finetune.tables import FinetuneSummary


def show(console: Console, run: Run) -> None:
    """Print each variant's score on each task, and its difference from `off`."""
    summary = run.summary_as(FinetuneSummary)
    for name, task in summary.tasks.items():
        columns = ", ".join(task["texts"]) + f" -> {task['target']}" * bool(task["target"])
        sizes = f"{counted(task['examples'], 'example')} to train on, {task['scored']:,} scored"
        console.print(printable(f"{name}: {task['kind']} ({columns}), {sizes}"))
    varied = [key for key in SWEPT if len({row[key] for row in summary.scores}) > 1]
    keys = ["task", "metric", *varied, "variant", "seeds"]
    rows = [
        [*map(row.get, keys), number_text(row["mean"]) or "undefined", *_difference_texts(row)]
        for row in summary.scores
    ]
    console.print("", text_table([*keys, "mean", "from off", "95% interval"], rows))
    if summary.stopped:
        console.print(f"Stopped early: {len(summary.stopped)} of {summary.trials} trials. `trials` has their losses.")
    console.print(f"To predict: spanwise.load_adapter({[*summary.adapters][-1]!r}).predict([...])")
    footer(console, run, "finetune_comparison, finetune_scores, finetune_predictions, trials")


def _difference_texts(row: Row) -> tuple[str, str]:
    """An interval too narrow for three decimals gets more, so that its ends differ."""
    width = 1 if row.get("ci_low") is None else row["ci_high"] - row["ci_low"]
    decimals = max(3, -math.floor(math.log10(width or 1)))
    return estimate_texts(row, "difference", f"+.{decimals}f")
