"""The records that a run writes about itself: start, heartbeat, end, and its id in MLflow."""

import json
import os
import platform
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.results.tables import RUN_RECORDS
from spanwise.storage.workspace.layout import Workspace

HEARTBEAT_SECONDS = 10
# Long enough for a busy driver, or for clocks that differ a little, to be no cause for alarm.
SILENT_SECONDS = 90

_PACKAGES = ("spanwise", "ray", "torch", "transformers", "peft", "tokenizers", "gigatoken", "numba", "numpy", "pyarrow")


def new_run_id() -> str:
    """Return an id that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def write_record(workspace: Workspace, run_id: str, event: str, **columns: Any) -> None:
    """Write the run's record of `event`, in place of any earlier one. Dictionaries become JSON."""
    row = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in columns.items()}
    row = {"run_id": run_id, "event": event, "recorded_at": datetime.now(UTC).replace(tzinfo=None), **row}
    table = pa.Table.from_pylist([row], RUN_RECORDS.schema)
    with (workspace.results / RUN_RECORDS.name / f"{run_id}.{event}.parquet").writer() as file:
        # Stored plainly, each heartbeat has the same layout, so a query that meets a new one half way still reads it.
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)


def this_environment() -> dict[str, Any]:
    """Describe the driver: its packages, and enough to tell later whether it is still alive."""
    return {
        "packages": {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES},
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


def _process_space() -> str | None:
    """Tell apart containers that share a host name but not their process ids."""
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink())
    return None
