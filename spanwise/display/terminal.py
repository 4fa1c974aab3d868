"""Each command's result, for a person."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from spanwise.display import managing
from spanwise.display.concepts import show_concepts, show_detections
from spanwise.display.encoding import show_encoding
from spanwise.display.evidence import highlighted, show_explanation, span_line
from spanwise.display.language_models import show_agreement, show_generations
from spanwise.display.runs import footer, interval, shown
from spanwise.display.tables import table
from spanwise.display.text import counted, printable, quoted
from spanwise.workflows.lookup import Count, FuzzySearch, Search

if TYPE_CHECKING:
    from spanwise.workflows.demo.tour import Tour
    from spanwise.workflows.engine.result import Run


def _index(console: Console, run: Run) -> None:
    built = run.summary
    console.print(
        f"{run.name}@{built['version']}: {counted(built['tokens'], 'token')} "
        f"in {counted(built['documents'], 'document')}, "
        f"{counted(built['shards'], 'shard')} ({built['shards_reused']} reused), {built['bytes'] / 1e6:,.1f} MB"
    )
    footer(console, run)


def _distill(console: Console, run: Run) -> None:
    made = run.summary
    console.print(
        f"{run.name}@{made['version']}: {counted(made['steps'], 'step')} on {counted(made['tokens'], 'token')}, "
        f"validation loss {made['validation_loss']:.3f}"
    )
    footer(console, run, "curves")


def _embed(console: Console, run: Run) -> None:
    made = run.summary
    console.print(
        f"The fuzzy index of {run.name}: {counted(made['positions'], 'position')} "
        f"in {counted(made['parts'], 'part')} ({made['parts_reused']} reused), {made['bytes'] / 1e6:,.1f} MB"
    )
    footer(console, run)


def _evaluate(console: Console, run: Run) -> None:
    from spanwise.tasks.predict.figures import namer

    def estimate(row: dict[str, Any], measure: str, form: str) -> list[str]:
        return [f"{row[measure]:{form}}".rjust(8), interval(row, form)]

    scores, ablations = run.summary["scores"], run.summary["ablations"]
    name_of = namer(scores)
    found = [
        [
            row["dataset"],
            name_of(row),
            row["tokens"],
            *estimate(row, "accuracy", ".1%"),
            round(row["perplexity"], 1) if row["perplexity"] else "",
        ]
        for row in scores
    ]
    console.print(table(["dataset", "method", "tokens", "accuracy", "95% interval", "perplexity"], found))
    if ablations:
        found = [[row["dataset"], name_of(row), *estimate(row, "difference", "+.1%")] for row in ablations]
        console.print("", table(["dataset", "ablation", "change", "paired 95% interval"], found))
    if "gate" in run.summary:
        console.print(f"The refitted gate is stored: --gate {run.summary['gate']} uses it again.")
    footer(console, run, "lm_scores, lm_match_lengths, lm_sources, predictions" + ", lm_ablations" * bool(ablations))


def _trace(console: Console, run: Run) -> None:
    found = [
        [row["dataset"], row["items"], row["items_with_spans"], f"{row['coverage'] or 0:7.2%}", row["longest"]]
        for row in run.summary["datasets"]
    ]
    console.print(table(["dataset", "items", "with a span", "tokens covered", "longest match"], found))
    footer(console, run, "traces, trace_scores")


def _finetune(console: Console, run: Run) -> None:
    from spanwise.tasks.finetune.recipe import SWEPT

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


def _style(console: Console, run: Run) -> None:
    made = run.summary
    console.print(f"{counted(made['parts'], 'part')} of {counted(made['tokens'], 'token')} each")
    columns = {"v_measure": "V-measure", "v_low": "worst start", "v_median": "median", "v_high": "best"}
    columns["attribution"] = "nearest part right"
    found = [
        [row["features"], *("" if row[key] is None else f"{row[key]:.2f}" for key in columns)] for row in made["scores"]
    ]
    console.print(table(["features", *columns.values()], found))
    footer(console, run, "style_scores, style_clusters, style_profiles, style_kernels")


def _count(console: Console, found: Count) -> None:
    tokens = " ".join(map(quoted, found.token_texts))
    console.print(Text.assemble((counted(found.count, "occurrence"), "bold"), f" of the tokens {tokens}"))
    if found.suggestion:
        console.print(f"Spaces are part of tokens: {quoted(found.suggestion.text)} has {found.suggestion.count:,}.")


def _search(console: Console, found: Search | FuzzySearch) -> None:
    if isinstance(found, FuzzySearch):
        console.print("Passages after which the matcher expects the same next token, with their similarities:")
        for span in found.occurrences:
            console.print(Text("\n").append(span_line(console, span)))
        return
    _count(console, found)
    for passage in found.occurrences:
        console.print(Text.assemble("\n", (printable(passage.document), "cyan"), f", character {passage.char_start:,}"))
        console.print(highlighted(console, passage.before, passage.text, None, passage.after))
    if len(found.occurrences) < found.count:
        console.print(f"\nThese are the first {len(found.occurrences)}; --limit shows more.", style="dim")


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
    "index": _index,
    "count": _count,
    "search": _search,
    "explain": show_explanation,
    "distill": _distill,
    "embed": _embed,
    "evaluate": _evaluate,
    "trace": _trace,
    "generate": show_generations,
    "agreement": show_agreement,
    "finetune": _finetune,
    "style": _style,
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
