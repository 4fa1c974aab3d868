"""Opening MLflow's store: the workspace's own, or a server."""

import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from spanwise.storage.filesystem.cache import cache_folder
from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_NO_LINKS = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}  # One would show a password in the URI.
_SHORT_WAITS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
# A pooled connection would go on writing to a store that has since been deleted and made again.
_NO_POOL = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
_UNUSABLE = re.compile(r"out-of-date database schema|not a database|malformed|no such (table|column)")

log = logging.getLogger(__name__)


def server_uri() -> str | None:
    """Return the tracking store that the user has named in place of the embedded one."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def embedded_uri(workspace: Workspace) -> str:
    """Return the URI of the workspace's own MLflow store."""
    return f"sqlite:///{quote(str(workspace.databases / 'mlflow.db'))}"


def load_mlflow() -> None:
    """Import MLflow, set up to be quiet and to wait briefly, with the store that will be used."""
    for name, value in (QUIET_MLFLOW | _NO_LINKS | _SHORT_WAITS | _NO_POOL).items():
        os.environ.setdefault(name, value)
    import_module("mlflow" if server_uri() else "mlflow.store.tracking.sqlalchemy_store")
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)


@contextmanager
def open_store(workspace: Workspace) -> Iterator[tuple["MlflowClient", "Experiment"]]:
    """Yield a client and the experiment, while this process alone may write to the workspace's store."""
    load_mlflow()
    from mlflow import MlflowClient

    workspace.databases.mkdir(parents=True, exist_ok=True)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "spanwise"
    uri = server_uri()
    artifacts = None if uri else (workspace.databases / "mlruns").as_uri()
    with FileLock(workspace.databases / ".mlflow.lock"):
        client = MlflowClient(uri) if uri else _embedded_client(workspace)
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        yield client, experiment or client.get_experiment(client.create_experiment(name, artifacts))


def _embedded_client(workspace: Workspace) -> "MlflowClient":
    """Open the embedded store. It is derived, so one that this MLflow cannot open is set aside and made anew."""
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    database = workspace.databases / "mlflow.db"

    def opened() -> "MlflowClient":
        if not database.exists():
            _create_store(Location.parse(database))
        _follow_move(database, (workspace.databases / "mlruns").as_uri())
        return MlflowClient(embedded_uri(workspace))

    try:
        return opened()
    except (sqlite3.DatabaseError, MlflowException) as error:
        if not _UNUSABLE.search(str(error)):
            raise
        aside = database.rename(database.with_name(f"mlflow-{datetime.now(UTC):%Y%m%d-%H%M%S}.db"))
        log.warning(
            "%s is damaged, or of another version of MLflow. It is now %s, and a new one is made.", database, aside.name
        )
        return opened()


def _create_store(database: Location) -> None:
    """MLflow's migrations take seconds, so this machine's cache keeps an empty store to copy."""
    from mlflow import MlflowClient

    empty = Location.parse(cache_folder()) / f"mlflow/empty-{metadata.version('mlflow')}.db"
    if empty.is_file():
        empty.copy_to(database)
        return
    # Made aside, because MLflow cannot open a store whose creation was cut short.
    with tempfile.TemporaryDirectory() as folder:
        draft = Location.parse(folder) / database.name
        MlflowClient(f"sqlite:///{quote(draft.path)}").search_experiments()
        draft.copy_to(database)
        with suppress(OSError):
            draft.copy_to(empty)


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
