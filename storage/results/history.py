"""The runs of a workspace, and putting right what a killed driver or a move left behind."""

import errno
import json
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from spanwise.storage.errors import is_full_disk
from spanwise.storage.results.files import Results, declare_tables
from spanwise.storage.results.records import driver_is_gone, read_run_records, recorded_events, write_record
from spanwise.storage.results.views import query, refresh_database
from spanwise.storage.workspace.layout import Workspace

_JSON_COLUMNS = ("config", "inputs", "summary", "metrics", "environment")


@dataclass(frozen=True)
class RecordedRun:
    """A row of the `runs` view."""

    run_id: str
    workflow: str
    name: str
    status: str
    started_at: datetime
    finished_at: datetime | None
    mlflow_run_id: str | None
    error: str | None
    config: dict[str, Any]
    inputs: dict[str, Any]
    summary: dict[str, Any]
    metrics: dict[str, float]
    environment: dict[str, Any]


def read_runs(results: Results, run_id: str | None = None) -> list[RecordedRun]:
    """Return every run, oldest first, or the one named."""
    columns = ", ".join(field.name for field in fields(RecordedRun))
    rows = query(results, f"select {columns} from runs order by started_at", run_id=run_id)
    decoded = (row | {name: json.loads(row[name] or "{}") for name in _JSON_COLUMNS} for row in rows.to_pylist())
    return [RecordedRun(**row) for row in decoded]


def close_lost_runs(workspace: Workspace) -> dict[str, set[str]]:
    """Close the runs whose drivers died on this machine, and return the events of every run, by its id."""
    events = recorded_events(workspace)
    for run_id in [run_id for run_id, recorded in events.items() if not recorded & {"end", "lost"}]:
        environments = read_run_records(workspace, run_id)["environment"].drop_null().to_pylist()
        if environments and driver_is_gone(json.loads(environments[0])):
            # An event of its own: if the driver wrote its end record a moment ago, that one stands.
            workspace.scratch(run_id).remove()
            write_record(workspace, run_id, "lost")
            events[run_id].add("lost")
    return events


def recover_workspace(results: Results) -> None:
    """Declare the tables, close the runs whose drivers died on this machine, and refresh `results.duckdb`."""
    declare_tables(results)
    close_lost_runs(results.workspace)
    refresh_database(results)


def recover_if_writable(results: Results) -> None:
    """The same for commands that only read, which must work on someone else's workspace too, and on a full disk."""
    try:
        recover_workspace(results)
    except OSError as error:
        refused = error.errno in (errno.EACCES, errno.EROFS) or is_full_disk(error)
        if not refused and "ACCESS_DENIED" not in str(error):
            raise
