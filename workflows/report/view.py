"""Findings and comparisons for a person: in the terminal, and in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from spanwise.storage.results.history import read_runs
from spanwise.workflows.display import counted, printable, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import MOST_FINDINGS, Finding
from spanwise.workflows.registry import existing_results
from spanwise.workflows.report.sections import Section

if TYPE_CHECKING:
    from spanwise.workflows.report.comparing import Comparison
    from spanwise.workflows.report.run import Report

_STYLES = {"better": "bold green", "worse": "bold red", "unclear": "bold yellow"}
_MOST_DIFFERENCES = 40


def show(console: Console, report: Report) -> None:
    """Print a comparison, if it is one, and where the page is."""
    if comparison := report.comparison:
        _show_comparison(console, comparison)
    for path in dict.fromkeys((report.path, report.kept or report.path)):
        console.print(printable(path), soft_wrap=True)


def section_of(workspace: str, run_id: str) -> Section | None:
    """Return a run's section, or None if the run has been removed."""
    results = existing_results(workspace)
    return next((Section(StoredRun(results, record)) for record in read_runs(results, run_id)), None)


def show_findings(console: Console, section: Section | None) -> None:
    """Print the findings with which a run's report opens. Those of a study are its steps'."""
    if section and section.run.workflow == "run":
        for step in section.steps:
            for finding in step.findings[:2]:
                console.print(Text(f"[{printable(step.run.name)}] ", "dim") + _sentences(finding))
    elif section:
        for finding in section.findings[:MOST_FINDINGS]:
            console.print(_sentences(finding))
        if more := section.findings[MOST_FINDINGS:]:
            console.print(f"`spanwise report` has {counted(len(more), 'more finding')}.", style="dim")


def notebook_html(run: Run) -> str | None:
    """Return a run's findings, its first figure and its evidence, as a part of a page."""
    from spanwise.workflows.report.rendering import render

    section = section_of(run.workspace, run.run_id)
    return render("notebook.html", top=section) if section else None


def verdict_on(comparison: Comparison) -> str:
    """Return a sentence on all the paired differences."""
    if not comparison.differences:
        return "The two runs scored no item in common, so nothing is paired."
    clear = [each.difference for each in comparison.differences if each.is_clear]
    higher = sum(difference > 0 for difference in clear)
    measures = counted(len(comparison.differences), "paired measure")
    return f"Of {measures}, B is clearly higher than A in {higher}, and clearly lower in {len(clear) - higher}."


def difference_table(comparison: Comparison) -> tuple[list[str], list[list[Any]]]:
    """Return the names of the columns of the paired differences, and their rows."""
    rows = [
        [
            ", ".join(filter(None, [each.step, each.group])),
            *(each.measure, each.items, each.first, each.second, each.difference),
            "" if each.ci_low is None else f"{each.ci_low:+.3g} to {each.ci_high:+.3g}",
        ]
        for each in comparison.differences
    ]
    return ["of", "measure", "items", "A", "B", "B less A", "95% interval"], rows


def _show_comparison(console: Console, comparison: Comparison) -> None:
    from spanwise.workflows.report.rendering import cell

    console.print(f"A is {comparison.first}, and B is {comparison.second}. {verdict_on(comparison)}")
    if settings := [[key, *map(cell, pair)] for key, pair in comparison.settings.items()]:
        console.print("", text_table(["setting", "A", "B"], settings))
    names, rows = difference_table(comparison)
    if rows:
        console.print("", text_table(names, rows[:_MOST_DIFFERENCES]))
    if rows[_MOST_DIFFERENCES:]:
        console.print(f"These are the first {_MOST_DIFFERENCES} of {len(rows):,}; the page has all.", style="dim")


def _sentences(finding: Finding) -> Text:
    styles = "bold", "", _STYLES.get(finding.outcome or "", "dim")
    parts = zip((finding.question, finding.answer, finding.verdict), styles, strict=True)
    return Text(" ").join(Text(printable(text), style) for text, style in parts if text)
