"""`report`: a run as one page."""

from dataclasses import dataclass

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.location import Location
from spanwise.storage.results import tracking
from spanwise.storage.results.history import RecordedRun, read_runs, recover_if_writable
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.admin.config import ReportConfig
from spanwise.workflows.admin.page import report_page
from spanwise.workflows.registry import results_in


@dataclass(frozen=True)
class Report:
    run_id: str
    path: str  # To open.
    kept: str | None  # In the workspace, unless that is read-only.


def report(config: ReportConfig) -> Report:
    """Write a run's page, and return where it is."""
    workspace = Workspace.at(config.workspace).require()
    recover_if_writable(results := results_in(workspace))
    run = _find(read_runs(results), config.run)
    page = report_page(results, run, config.rows).encode(errors="backslashreplace")
    kept = workspace.figures(run.run_id) / "report.html"  # Among the figures, which MLflow mirrors.
    # A browser cannot open a page on an object store.
    copy = config.out or (None if kept.is_local else f"report-{run.run_id}.html")
    if copy:
        Location.parse(copy).write_bytes(page)
    try:
        kept.write_bytes(page)
        tracking.try_to_attach(results, run.run_id)
    except OSError as error:  # Someone else's workspace, most likely.
        if not copy:
            raise InputError(f"{kept} cannot be written ({error}).\nPass --out.") from None
        return Report(run.run_id, Location.parse(copy).uri, None)
    return Report(run.run_id, (Location.parse(copy) if copy else kept).uri, kept.uri)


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
