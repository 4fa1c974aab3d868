"""The records that a run writes about itself: start, heartbeat, end, and its id in MLflow."""

import json
import logging
import os
import platform
import re
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.errors import is_corrupt_parquet
from spanwise.storage.filesystem.location import Location
from spanwise.storage.results.tables import RUN_RECORDS
from spanwise.storage.workspace.layout import Workspace

HEARTBEAT_SECONDS = 10
# Long enough for a busy driver, or for clocks that differ a little, to be no cause for alarm.
SILENT_SECONDS = 90

_EVENTS = ("start", "heartbeat", "end", "lost", "mlflow")
_RECORD_FILE = re.compile(rf"([\w-]+)\.({'|'.join(_EVENTS)})\.parquet")
# So many records are read one by one before they are gathered into one file.
_MOST_UNGATHERED = 200
_SOURCE = "_source"

PACKAGES = ("spanwise", "ray", "torch", "transformers", "peft", "tokenizers", "gigatoken", "numba", "numpy", "pyarrow")

log = logging.getLogger(__name__)


def new_run_id() -> str:
    """Return an id that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def write_record(workspace: Workspace, run_id: str, event: str, **columns: Any) -> None:
    """Write the run's record of `event`, in place of any earlier one. Dictionaries become JSON."""
    row = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in columns.items()}
    row = {"run_id": run_id, "event": event, "recorded_at": datetime.now(UTC).replace(tzinfo=None), **row}
    table = pa.Table.from_pylist([row], RUN_RECORDS.schema)
    with _record_file(workspace, run_id, event).writer() as file:
        # Stored plainly, each heartbeat has the same layout, so a query that meets a new one half way still reads it.
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)


def record_files(workspace: Workspace, run_id: str) -> list[Location]:
    """Return the files that a run may have as its records."""
    return [_record_file(workspace, run_id, event) for event in _EVENTS]


def events_of(workspace: Workspace, run_id: str) -> set[str]:
    """Return the events that one run has recorded."""
    return {event for event in _EVENTS if _record_file(workspace, run_id, event).is_file()}


def recorded_events(workspace: Workspace) -> dict[str, set[str]]:
    """Return the events of each run that has started, by its id. Only the files' names are read."""
    events: dict[str, set[str]] = {}
    for record in filter(None, map(_RECORD_FILE.fullmatch, (workspace.results / RUN_RECORDS.name).names())):
        events.setdefault(record[1], set()).add(record[2])
    return {run_id: recorded for run_id, recorded in events.items() if "start" in recorded}


def read_run_records(workspace: Workspace, run_id: str | None = None) -> pa.Table:
    """Return the table `run_records`, or one run's rows of it.

    Each record is a file. So that thousands are quick to read, a derived file gathers those that have been read before.
    """
    folder = workspace.results / RUN_RECORDS.name
    if run_id:
        return _joined(folder.map(_read_record, record_files(workspace, run_id)))
    sources = {f"{name} {stamp}": name for name, stamp in folder.stamps().items() if _RECORD_FILE.fullmatch(name)}
    gathered_file = Location.parse(workspace.databases) / ".run_records.parquet"
    gathered = RUN_RECORDS.schema.append(pa.field(_SOURCE, pa.string())).empty_table()
    with suppress(OSError, pa.ArrowException), gathered_file.open() as file:
        gathered = pq.ParquetFile(file, page_checksum_verification=True).read()
    known = gathered[_SOURCE].to_pylist()
    unread = sorted(sources.keys() - set(known))
    parts = [gathered.filter(pa.array([source in sources for source in known], pa.bool_()))]
    for source, rows in zip(unread, folder.map(_read_record, [folder / sources[each] for each in unread]), strict=True):
        parts.append(rows.append_column(_SOURCE, pa.repeat(source, len(rows))))
    table = _joined(parts)
    if len(unread) > _MOST_UNGATHERED:
        with suppress(OSError), gathered_file.writer() as file:
            pq.write_table(table, file, write_page_checksum=True)
    return table.drop_columns(_SOURCE)


def this_environment() -> dict[str, Any]:
    """Describe the driver: its packages, and enough to tell later whether it is still alive."""
    return {
        "packages": {"python": platform.python_version()} | {name: metadata.version(name) for name in PACKAGES},
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "process_space": _process_space(),
    }


def driver_is_gone(environment: dict[str, Any]) -> bool:
    """Whether the driver ran on this machine and has ended. Elsewhere, only its heartbeat tells."""
    if (environment["host"], environment["process_space"]) != (socket.gethostname(), _process_space()):
        return False
    try:
        return psutil.Process(environment["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:  # Another user's process may be hidden, and still be there.
        return not psutil.pid_exists(environment["pid"])


def _record_file(workspace: Workspace, run_id: str, event: str) -> Location:
    return workspace.results / RUN_RECORDS.name / f"{run_id}.{event}.parquet"


def _read_record(file: Location) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(file.read_bytes())).read(use_threads=False)
    except FileNotFoundError:
        return RUN_RECORDS.schema.empty_table()
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and not is_corrupt_parquet(error):
            raise
        log.warning("%s cannot be read, so its run may not show as it ended. `spanwise verify` says more.", file)
        return RUN_RECORDS.schema.empty_table()


def _joined(parts: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(parts, promote_options="default").combine_chunks()


def _process_space() -> str | None:
    """Tell apart containers that share a host name but not their process ids."""
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink())
    return None
