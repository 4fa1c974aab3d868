"""`report`: one page that needs no other file and no network."""

from dataclasses import dataclass

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.location import Location
from spanwise.storage.results import tracking
from spanwise.storage.results.history import RecordedRun, read_runs, recover_if_writable
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.registry import existing_results
from spanwise.workflows.report.comparing import Comparison, compare
from spanwise.workflows.report.config import ReportConfig
from spanwise.workflows.report.rendering import render
from spanwise.workflows.report.sections import Section
from spanwise.workflows.report.view import difference_table, verdict_on


@dataclass(frozen=True)
class Report:
    run_id: str
    path: str  # To open.
    kept: str | None  # In the workspace, unless that is read-only.
    comparison: Comparison | None = None


def report(config: ReportConfig) -> Report:
    """Write the page of a run, or of its differences from another, and return where it is."""
    recover_if_writable(results := existing_results(config.workspace))
    runs = read_runs(results)
    top = Section(StoredRun(results, _find(runs, config.run)), config.rows)
    run_id = top.run.run_id
    comparison = None
    if config.other:
        other = Section(StoredRun(results, _find(runs, config.other)))
        theirs = {(step.run.workflow, step.run.name): step.run for step in other.steps}
        steps = [(step.run, theirs[key]) for step in top.steps if (key := (step.run.workflow, step.run.name)) in theirs]
        comparison = compare(results, top.run, other.run, steps)
        columns, rows = difference_table(comparison)
        shown = {"comparison": comparison, "verdict": verdict_on(comparison), "columns": columns, "rows": rows}
        html = render("comparison.html", first=top, second=other, **shown)
        name = f"against-{other.run.run_id}"
    else:
        html = render("run.html", top=top, workspace=results.workspace.root.uri)
        name = "report"

    page = html.encode(errors="backslashreplace")
    kept = results.workspace.figures(run_id) / f"{name}.html"  # Among the figures, which MLflow mirrors.
    # A browser cannot open a page on an object store.
    copy = config.out or (None if kept.is_local else f"{name}-{run_id}.html")
    if copy:
        Location.parse(copy).write_bytes(page)
    try:
        kept.write_bytes(page)
        tracking.try_to_attach(results, run_id)
    except OSError as error:  # Someone else's workspace, most likely.
        if not copy:
            raise InputError(f"{kept} cannot be written ({error}).\nPass --out.") from None
        return Report(run_id, Location.parse(copy).uri, None, comparison)
    return Report(run_id, (Location.parse(copy) if copy else kept).uri, kept.uri, comparison)


def _find(runs: list[RecordedRun], wanted: str) -> RecordedRun:
    """Of the runs with one name, the newest that finished is meant."""
    if not runs:
        raise InputError("the workspace has no runs.\nRun a workflow first, or pass another --workspace.")
    by_id = [run for run in runs if wanted in (run.mlflow_run_id, run.run_id[: len(wanted)])]
    named = [run for run in runs if wanted in (run.name, "latest")]
    if len(by_id) > 1 and not named:
        raise InputError(f"{len(by_id)} runs start with {wanted!r}.\nGive more of the id.")
    if not named and not by_id:
        known = {*(run.name for run in runs[-20:]), *(run.run_id for run in runs[-5:])}
        raise InputError(f"there is no run {wanted!r}.\n{suggest(wanted, known)}")
    # By their ends, since a study starts before its steps.
    return max(named or by_id, key=lambda run: (run.status == "finished", run.finished_at or run.started_at))
