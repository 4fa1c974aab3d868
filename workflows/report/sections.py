"""What a page shows of one run."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from spanwise.storage.filesystem.location import Location
from spanwise.storage.results.files import table_files
from spanwise.storage.results.history import read_runs
from spanwise.storage.results.tables import INPUT_FILES, SHARED_TABLES, TIMINGS, Table
from spanwise.tasks.plotting import data_address
from spanwise.workflows.evidence import Evidence, StoredRun
from spanwise.workflows.findings import Finding
from spanwise.workflows.registry import all_commands

_WIDEST_FIGURE = 1600  # In pixels.


@dataclass(frozen=True)
class FirstRows:
    """The first rows of a table, without the columns that are empty in them."""

    table: Table
    count: int
    columns: list[str]
    rows: list[list[Any]]


class Section:
    """Each part is read when it is first asked for. rows: how many of each table.

    files: lists a table's files. A study's steps share its own, so that each folder is listed once.
    """

    def __init__(self, run: StoredRun, rows: int = 0, files: Callable[[Table], list[Location]] | None = None) -> None:
        self.run = run.record
        self._stored = run
        self._rows = rows
        self._files = files or cache(partial(table_files, run.results.workspace))
        self._spec = all_commands().get(run.record.workflow)  # Its package may have been uninstalled.
        self.subject = (self._spec and self._spec.subject) or run.record.workflow

    @cached_property
    def findings(self) -> list[Finding]:
        """Its findings, the main one first. A run that did not finish has none."""
        if not (self._spec and self._spec.findings and self.run.status == "finished"):
            return []
        return list(self._spec.load(self._spec.findings)(self._stored))

    @cached_property
    def steps(self) -> list["Section"]:
        """Those of a study's steps, or else none."""
        steps = self._stored.rows("select step_run_id from study_steps where step_run_id is not null")
        results = self._stored.results
        records = (record for row in steps for record in read_runs(results, row["step_run_id"]))
        return [Section(StoredRun(results, record), self._rows, self._files) for record in records]

    @cached_property
    def unstarted(self) -> list[dict[str, Any]]:
        """A study's steps that have no run, with the reason."""
        return self._stored.rows("select step, status, error from study_steps where step_run_id is null")

    @cached_property
    def figures(self) -> list[tuple[str, str]]:
        """Each figure's name and its `data:` address, the one to lead with first."""
        files = [entry.location for entry in self._stored.results.workspace.figures(self.run.run_id).entries()]
        named = {file.name.removesuffix(".png"): file for file in files if file.name.endswith(".png")}
        leading = [
            name for start in (self._spec.figures if self._spec else ()) for name in named if name.startswith(start)
        ]
        return [(name, _data_address(named[name])) for name in dict.fromkeys([*leading, *named])]

    @cached_property
    def evidence(self) -> Evidence | None:
        """The spans behind its figures, if it has any."""
        evidence = self._spec.load(self._spec.evidence)(self._stored) if self._spec and self._spec.evidence else None
        return evidence if evidence and evidence.exhibits else None

    @cached_property
    def tables(self) -> list[FirstRows]:
        """Those in which it has rows, from its headline table to the ones that every run has."""
        headline = self._spec.headline if self._spec else None
        filled = [
            table
            for table in self._stored.results.tables
            if any(file.name.startswith(f"{self.run.run_id}.") for file in self._files(table))
        ]
        filled.sort(key=lambda each: (each is not headline, each in (TIMINGS, INPUT_FILES), each in SHARED_TABLES))
        return [excerpt for excerpt in map(self._excerpt, filled) if excerpt.count]

    def _excerpt(self, table: Table) -> FirstRows:
        count = f"(select count(*) from {table.name}) as _rows"
        first = self._stored.rows(f"select * exclude (run_id), {count} from {table.name} limit $rows", rows=self._rows)
        columns = [name for name in table.schema.names[1:] if any(row.get(name) is not None for row in first)]
        return FirstRows(
            table, first[0]["_rows"] if first else 0, columns, [[row[name] for name in columns] for row in first]
        )


def _data_address(file: Location) -> str:
    from PIL import Image

    with Image.open(io.BytesIO(file.read_bytes())) as image:
        return data_address(image, (_WIDEST_FIGURE, 10 * _WIDEST_FIGURE))
