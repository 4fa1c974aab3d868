"""`report`: a run's records as one page, which needs no other file and runs no script."""

import base64
import json
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.location import Location
from spanwise.storage.results import tracking
from spanwise.storage.results.files import Results, table_files
from spanwise.storage.results.history import RecordedRun, read_runs, recover_if_writable
from spanwise.storage.results.tables import INPUT_FILES, SHARED_TABLES, TIMINGS, Table
from spanwise.storage.results.views import query
from spanwise.workflows.admin.config import ReportConfig
from spanwise.workflows.evidence import Evidence, StoredRun
from spanwise.workflows.registry import all_commands, existing_results

_LONGEST_CELL = 160


@dataclass(frozen=True)
class Report:
    run_id: str
    path: str  # To open.
    kept: str | None  # In the workspace, unless that is read-only.


@dataclass(frozen=True)
class Excerpt:
    name: str
    count: int
    columns: list[str]
    rows: list[list[Any]]
    is_headline: bool


@dataclass(frozen=True)
class Section:
    run: RecordedRun
    figures: dict[str, str]  # Each PNG in base 64, by its name.
    evidence: Evidence | None
    tables: list[Excerpt]


def report(config: ReportConfig) -> Report:
    """Write a run's page, and return where it is."""
    recover_if_writable(results := existing_results(config.workspace))
    run = _find(read_runs(results), config.run)
    page = _page(results, run, config.rows).encode(errors="backslashreplace")
    kept = results.workspace.figures(run.run_id) / "report.html"  # Among the figures, which MLflow mirrors.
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


def _page(results: Results, run: RecordedRun, rows: int) -> str:
    """Return a run's page, with the first `rows` of each table. A study's has a section for each of its steps."""
    steps = query(results, "select step_run_id from study_steps where run_id = ?", [run.run_id])[0].to_pylist()
    recorded = {each.run_id: each for each in read_runs(results)} if steps else {}
    runs = [run, *(recorded[run_id] for run_id in dict.fromkeys(steps) if run_id in recorded)]
    files = [(table, file) for table in results.tables for file in table_files(results.workspace, table)]
    filled = {(table, file.name.partition(".")[0]) for table, file in files}
    sections = []
    for each in runs:
        tables = [table for table in results.tables if (table, each.run_id) in filled]
        sections.append(_section(StoredRun(results, each), tables, rows))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = _cell
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text())
    return template.render(sections=sections, workspace=results.workspace.root.uri)


def _section(run: StoredRun, tables: list[Table], rows: int) -> Section:
    spec = all_commands().get(run.record.workflow)  # Its package may have been uninstalled.
    headline = spec.headline if spec else None
    files = [entry.location for entry in run.results.workspace.figures(run.record.run_id).entries()]
    images = {file.name.removesuffix(".png"): file for file in files if file.name.endswith(".png")}
    figures = {name: base64.b64encode(file.read_bytes()).decode() for name, file in images.items()}
    ordered = sorted(
        tables, key=lambda each: (each is not headline, each in (TIMINGS, INPUT_FILES), each in SHARED_TABLES)
    )
    excerpts = [excerpt for table in ordered if (excerpt := _excerpt(run, table, rows, table is headline)).count]
    evidence = spec.load(spec.evidence)(run) if spec and spec.evidence else None
    return Section(run.record, figures, evidence if evidence and evidence.exhibits else None, excerpts)


def _excerpt(run: StoredRun, table: Table, rows: int, is_headline: bool) -> Excerpt:
    source = f"from {table.name} where run_id = $1"
    sql = f"select * exclude (run_id), (select count(*) {source}) as _rows {source} limit $2"
    first = query(run.results, sql, [run.record.run_id, rows])
    columns = [name for name in first.column_names[:-1] if first[name].null_count < len(first)]
    listed = [list(row.values()) for row in first.select(columns).to_pylist()]
    return Excerpt(table.name, first["_rows"][0].as_py() if listed else 0, columns, listed, is_headline)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list):
        value = ", ".join(map(_cell, value[:_LONGEST_CELL]))
    text = "" if value is None else json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}\N{HORIZONTAL ELLIPSIS}"
