"""Opening MLflow's store: the workspace's own, or a server."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock

from spanwise.storage.filesystem.cache import cache_folder
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.workspace.layout import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_NO_LINKS = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}  # One would show a password in the URI.
_SHORT_WAITS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
# A pooled connection would go on writing to a store that has since been deleted and made again.
_NO_POOL = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
_UNUSABLE = re.compile(r"out-of-date database schema|not a database|malformed|no such (table|column)")

_MAX_VALUE_LENGTH = 6000

STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
    "stopped": "KILLED",
}
STATUS_TAG = "spanwise.status"  # It is "running" until the mirror of a run is complete.
NOTE_TAG = "mlflow.note.content"

Point = tuple[str, float, int]  # A metric, its value and its step.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Store:
    """The experiment that holds Spanwise's runs. `key` tells it from any other, in this store or an earlier one."""

    client: MlflowClient
    experiment_id: str
    key: str

    def search(self, tag: str, value: str | None) -> Iterator[Run]:
        """Yield the runs, deleted ones too, that have `tag` with this value, or with any."""
        from mlflow.entities import ViewType

        wanted = f"tags.`{tag}` LIKE '{value or '%'}'"
        yield from (page := self.client.search_runs([self.experiment_id], wanted, ViewType.ALL))
        while page.token:
            page = self.client.search_runs([self.experiment_id], wanted, ViewType.ALL, page_token=page.token)
            yield from page

    def log(self, run: Run, settings: dict[str, Any], tags: dict[str, Any], points: list[Point], moment: int) -> None:
        """Add to a run in one request. A value of None is left out."""
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run.info.run_id,
            metrics=[Metric(key, value, moment, step) for key, value, step in points],
            params=[Param(key, _short(value)) for key, value in settings.items() if value is not None],
            tags=[RunTag(key, _short(value)) for key, value in tags.items() if value is not None],
        )


def server_uri() -> str | None:
    """Return the tracking store that the user has named in place of the embedded one."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def embedded_uri(workspace: Workspace) -> str:
    """Return the URI of the workspace's own MLflow store."""
    return _uri(workspace.databases / "mlflow.db")


def artifacts_uri(workspace: Workspace) -> str:
    """Return the URI of the folder in which the workspace's own store keeps its runs' files."""
    return (workspace.databases / "mlruns").as_uri()


def load_mlflow() -> None:
    """Have MLflow load what it takes to open a store, which is slow, before the workspace is known."""
    _import_mlflow()
    if not server_uri() and _empty_store().is_file():
        _client(_uri(_empty_store()))


@contextmanager
def open_store(workspace: Workspace) -> Iterator[Store]:
    """Yield the workspace's store, while this process alone may write to it."""
    workspace.databases.mkdir(parents=True, exist_ok=True)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "spanwise"
    uri = server_uri()
    artifacts = None if uri else artifacts_uri(workspace)
    _import_mlflow()
    with FileLock(workspace.databases / ".mlflow.lock"):
        client = _client(uri) if uri else _embedded_client(workspace)
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        experiment = experiment or client.get_experiment(client.create_experiment(name, artifacts))
        key = content_key(uri, experiment.experiment_id, experiment.creation_time)
        yield Store(client, experiment.experiment_id, key)


def _is_no_interrupt(record: logging.LogRecord) -> bool:
    """The pool logs an interrupt as its own failure, with a traceback, before it raises it again."""
    return not (record.exc_info and isinstance(record.exc_info[1], KeyboardInterrupt | SystemExit))


def _import_mlflow() -> None:
    """It reads these settings as it is imported, and is then quiet and waits briefly."""
    for name, value in (QUIET_MLFLOW | _NO_LINKS | _SHORT_WAITS | _NO_POOL).items():
        os.environ.setdefault(name, value)
    import_module("mlflow")
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    logging.getLogger("sqlalchemy.pool.impl.NullPool").addFilter(_is_no_interrupt)


def _client(uri: str) -> MlflowClient:
    from mlflow import MlflowClient

    return MlflowClient(uri)


def _embedded_client(workspace: Workspace) -> MlflowClient:
    """Open the embedded store. It is derived, so one that this MLflow cannot open is set aside and made anew."""
    from mlflow.exceptions import MlflowException

    database = workspace.databases / "mlflow.db"

    def opened() -> MlflowClient:
        if not database.exists():
            _create_store(Location.parse(database))
        _follow_move(database, artifacts_uri(workspace))
        return _client(embedded_uri(workspace))

    try:
        return opened()
    except (sqlite3.DatabaseError, MlflowException) as error:
        if not _UNUSABLE.search(str(error)):
            raise
        aside = database.rename(database.with_name(f"mlflow-{datetime.now(UTC):%Y%m%d-%H%M%S}.db"))
        message = "%s is damaged, or of another version of MLflow. It is now %s, and a new one is made."
        log.warning(message, database, aside.name)
        return opened()


def _uri(database: Path | Location) -> str:
    return f"sqlite:///{quote(str(database))}"


def _empty_store() -> Location:
    """MLflow's migrations take seconds, so this machine's cache keeps an empty store to copy."""
    return Location.parse(cache_folder()) / f"mlflow/empty-{metadata.version('mlflow')}.db"


def _create_store(database: Location) -> None:
    if _empty_store().is_file():
        _empty_store().copy_to(database)
        return
    # Made aside, because MLflow cannot open a store whose creation was cut short.
    with tempfile.TemporaryDirectory() as folder:
        draft = Location.parse(folder) / database.name
        _client(_uri(draft)).search_experiments()
        draft.copy_to(database)
        with suppress(OSError):
            draft.copy_to(_empty_store())


def _follow_move(database: Path, root: str) -> None:
    """MLflow stores where artifacts lie as absolute URIs, and its client has no call that changes one."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for (old,) in connection.execute(
            "select distinct artifact_location from experiments "
            "where artifact_location like 'file:%/mlruns' and artifact_location != ?",
            [root],
        ).fetchall():
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(
                    f"update {table} set {column} = :root || substr({column}, length(:old) + 1) "
                    f"where substr({column}, 1, length(:old)) = :old",
                    {"root": root, "old": old},
                )


def _short(value: Any) -> str:
    """Fit a value into MLflow's limit. The whole of it is in the run's `run.json`."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 30]}... {content_key(text)}"
