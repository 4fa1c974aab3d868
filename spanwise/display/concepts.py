"""The results of `concepts` and `detect`, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from spanwise.display.runs import footer, interval, shown
from spanwise.display.tables import table
from spanwise.display.text import counted

if TYPE_CHECKING:
    from spanwise.workflows.engine.result import Run


def show_concepts(console: Console, run: Run) -> None:
    made = run.summary
    sizes = ", ".join(f"{count:,} {split}" for split, count in made["samples"].items())
    layers = ", ".join(map(str, made["layers"]))
    console.print(
        f"{run.name}@{made['version']}: {counted(len(made['concepts']), 'concept')}; {sizes}; layers {layers}"
    )
    found = [
        [row["supervision"], row["vector"] or "", row["detector"], row["concepts"], shown(row["f1"]), interval(row)]
        for row in made["averages"]
    ]
    console.print("", table(["labels on", "vector", "detector", "concepts", "weighted F1", "95% interval"], found))
    if located := made.get("localisation"):
        measures = ["f1", "insertion", "deletion"]
        found = [[row["explainer"], row["target"], *(shown(row[name]) for name in measures)] for row in located]
        console.print("", table(["explainer", "target", "token F1", *measures[1:]], found))
    footer(console, run, "concept_scores, concept_averages, concept_predictions, superactivators")


def show_detections(console: Console, run: Run) -> None:
    total = run.summary["documents"]
    found = [
        [row["concept"], shown(row["threshold"]) or "never", row["detected"], f"{row['detected'] / total:6.1%}"]
        for row in run.summary["concepts"]
    ]
    console.print(f"{run.summary['detector']} on {counted(total, 'document')}")
    console.print("", table(["concept", "threshold", "detected", "share"], found))
    footer(console, run, "detections, detection_scores")
