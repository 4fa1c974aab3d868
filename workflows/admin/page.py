"""Gathering a run's records into a page that needs no other file, and runs no script."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2

from spanwise.storage.results.files import Results, table_files
from spanwise.storage.results.history import RecordedRun, read_runs
from spanwise.storage.results.tables import INPUT_FILES, SHARED_TABLES, TIMINGS, Table
from spanwise.storage.results.views import query
from spanwise.workflows.evidence import Evidence, StoredRun
from spanwise.workflows.registry import all_commands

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


def report_page(results: Results, run: RecordedRun, rows: int) -> str:
    """Return a run's page, with the first `rows` of each table. A study's has a section for each of its steps."""
    steps = query(results, "select step_run_id from study_steps where run_id = ?", [run.run_id])[0].to_pylist()
    recorded = {each.run_id: each for each in read_runs(results)} if steps else {}
    runs = [run, *(recorded[run_id] for run_id in dict.fromkeys(steps) if run_id in recorded)]
    run_ids = {
        table: {file.name.partition(".")[0] for file in table_files(results.workspace, table)}
        for table in results.tables
    }
    sections = [
        _section(StoredRun(results, each), [table for table in run_ids if each.run_id in run_ids[table]], rows)
        for each in runs
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = _cell
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text())
    return template.render(sections=sections, workspace=results.workspace.root.uri)


def _section(run: StoredRun, tables: list[Table], rows: int) -> Section:
    spec = all_commands().get(run.record.workflow)  # Its package may have been uninstalled.
    headline = spec.headline if spec else None
    files = [entry.location for entry in run.results.workspace.figures(run.record.run_id).entries()]
    figures = {
        file.name.removesuffix(".png"): base64.b64encode(file.read_bytes()).decode()
        for file in files
        if file.name.endswith(".png")
    }
    ordered = sorted(
        tables, key=lambda table: (table is not headline, table in (TIMINGS, INPUT_FILES), table in SHARED_TABLES)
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
