"""Gathering a run's records into a page that needs no other file, and runs no script."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2

from spanwise.storage.results.files import table_files
from spanwise.storage.results.history import RecordedRun, read_runs
from spanwise.storage.results.tables import INPUT_FILES, RESULT_TABLES, TIMINGS, Table
from spanwise.storage.results.views import query
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.evidence import Evidence, evidence_of

# The table that a workflow is known by. It is open when the page loads.
_HEADLINES = (
    *("study_steps", "lm_scores", "trace_scores", "generation_scores", "agreement_scores"),
    *("finetune_comparison", "style_scores", "concept_averages", "encoding_scores"),
)
_LONGEST_CELL = 160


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


def report_page(workspace: Workspace, run: RecordedRun, rows: int) -> str:
    """A study's page has a section for each of its steps."""
    steps = {step["step_run_id"]: None for step in run.summary.get("steps", ()) if run.workflow == "run"}
    recorded = {each.run_id: each for each in read_runs(workspace)} if steps else {}
    runs = [run, *(recorded[run_id] for run_id in steps if run_id in recorded)]
    stored = {
        table.name: {e.location.name.partition(".")[0] for e in table_files(workspace, table)}
        for table in RESULT_TABLES
    }
    sections = [
        _section(workspace, each, [t for t in RESULT_TABLES if each.run_id in stored[t.name]], rows) for each in runs
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = _cell
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text())
    return template.render(sections=sections, workspace=workspace.root.uri)


def _section(workspace: Workspace, run: RecordedRun, tables: list[Table], rows: int) -> Section:
    files = [
        entry.location for entry in workspace.figures(run.run_id).entries() if entry.location.name.endswith(".png")
    ]
    figures = {file.name.removesuffix(".png"): base64.b64encode(file.read_bytes()).decode() for file in files}
    ordered = sorted(tables, key=lambda table: (table.name not in _HEADLINES, table in (TIMINGS, INPUT_FILES)))
    excerpts = [excerpt for table in ordered if (excerpt := _excerpt(workspace, run, table, rows)).count]
    return Section(run, figures, evidence_of(workspace, run), excerpts)


def _excerpt(workspace: Workspace, run: RecordedRun, table: Table, rows: int) -> Excerpt:
    own = f"from {table.name} where run_id = $1"
    found = query(
        workspace, f"select * exclude (run_id), (select count(*) {own}) as _rows {own} limit $2", [run.run_id, rows]
    )
    columns = [name for name in found.column_names[:-1] if found[name].null_count < len(found)]
    listed = [list(row.values()) for row in found.select(columns).to_pylist()]
    return Excerpt(table.name, found["_rows"][0].as_py() if listed else 0, columns, listed, table.name in _HEADLINES)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list):
        value = ", ".join(map(_cell, value[:_LONGEST_CELL]))
    text = "" if value is None else json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}\N{HORIZONTAL ELLIPSIS}"
