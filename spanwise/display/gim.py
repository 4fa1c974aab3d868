"""The results of the commands that build, query and score an index or a matcher, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from spanwise.display.evidence import highlighted, span_line
from spanwise.display.runs import footer, interval
from spanwise.display.tables import table
from spanwise.display.text import counted, printable, quoted
from spanwise.workflows.queries.lookup import Count, FuzzySearch, Search

if TYPE_CHECKING:
    from spanwise.workflows.engine.result import Run


def show_index(console: Console, run: Run) -> None:
    built = run.summary
    console.print(
        f"{run.name}@{built['version']}: {counted(built['tokens'], 'token')} "
        f"in {counted(built['documents'], 'document')}, "
        f"{counted(built['shards'], 'shard')} ({built['shards_reused']} reused), {built['bytes'] / 1e6:,.1f} MB"
    )
    footer(console, run)


def show_distill(console: Console, run: Run) -> None:
    made = run.summary
    console.print(
        f"{run.name}@{made['version']}: {counted(made['steps'], 'step')} on {counted(made['tokens'], 'token')}, "
        f"validation loss {made['validation_loss']:.3f}"
    )
    footer(console, run, "curves")


def show_embed(console: Console, run: Run) -> None:
    made = run.summary
    console.print(
        f"The fuzzy index of {run.name}: {counted(made['positions'], 'position')} "
        f"in {counted(made['parts'], 'part')} ({made['parts_reused']} reused), {made['bytes'] / 1e6:,.1f} MB"
    )
    footer(console, run)


def show_evaluate(console: Console, run: Run) -> None:
    from spanwise.tasks.gim.predict.figures import namer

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


def show_trace(console: Console, run: Run) -> None:
    found = [
        [row["dataset"], row["items"], row["items_with_spans"], f"{row['coverage'] or 0:7.2%}", row["longest"]]
        for row in run.summary["datasets"]
    ]
    console.print(table(["dataset", "items", "with a span", "tokens covered", "longest match"], found))
    footer(console, run, "traces, trace_scores")


def show_count(console: Console, found: Count) -> None:
    tokens = " ".join(map(quoted, found.token_texts))
    console.print(Text.assemble((counted(found.count, "occurrence"), "bold"), f" of the tokens {tokens}"))
    if found.suggestion:
        console.print(f"Spaces are part of tokens: {quoted(found.suggestion.text)} has {found.suggestion.count:,}.")


def show_search(console: Console, found: Search | FuzzySearch) -> None:
    if isinstance(found, FuzzySearch):
        console.print("Passages after which the matcher expects the same next token, with their similarities:")
        for span in found.occurrences:
            console.print(Text("\n").append(span_line(console, span)))
        return
    show_count(console, found)
    for passage in found.occurrences:
        console.print(Text.assemble("\n", (printable(passage.document), "cyan"), f", character {passage.char_start:,}"))
        console.print(highlighted(console, passage.before, passage.text, None, passage.after))
    if len(found.occurrences) < found.count:
        console.print(f"\nThese are the first {len(found.occurrences)}; --limit shows more.", style="dim")
