"""The results of `generate` and `agreement`, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from spanwise.display.runs import footer, interval, shown
from spanwise.display.tables import table
from spanwise.display.text import counted

if TYPE_CHECKING:
    from spanwise.workflows.engine.result import Run


def show_generations(console: Console, run: Run) -> None:
    from spanwise.tasks.gim.generate.scores import draft_name

    found = [
        [
            *(row["dataset"], draft_name(row), row["tokens"]),
            *(shown(row.get(name), ".2f") for name in ("tokens_per_pass", "tokens_per_second", "speedup")),
            interval(row, ".2f"),
            f"{row['same_as_none']} of {row['prompts']}" if "same_as_none" in row else "",
        ]
        for row in run.summary["scores"]
    ]
    names = ["data set", "draft", "tokens", "a pass", "a second", "speed-up", "95% interval", "same as none"]
    console.print(table(names, found))
    footer(console, run, "generations, generation_scores, draft_spans")


def show_agreement(console: Console, run: Run) -> None:
    console.print(
        f"{counted(run.summary['positions'], 'position')}; GIM and the model predict alike at {run.summary['alike']}"
    )
    found = [
        [
            *(row[name] for name in ("measure", "scope")),
            *(shown(row[name]) for name in ("gim", "random", "recent")),
            *(
                interval({"ci_low": row[f"{name}_low"], "ci_high": row[f"{name}_high"]})
                for name in ("random", "recent")
            ),
        ]
        for row in run.summary["scores"]
    ]
    names = ["measure", "tokens", "GIM's spans", "random", "recent", "GIM less random", "GIM less recent"]
    console.print("", table(names, found))
    footer(console, run, "agreement_scores, agreement_positions, attributions")
