"""DuckDB views over the result files: in memory for a query, and in `results.duckdb` for other clients."""

import glob
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.results.files import Results, table_files
from spanwise.storage.results.records import SILENT_SECONDS
from spanwise.storage.results.tables import RUN_RECORDS, Table

_LAST_HEARD = "max(recorded_at) filter (where event in ('start', 'heartbeat'))"
_RUNS = f"""
select run_id,
    any_value(workflow) as workflow,
    any_value(name) as name,
    coalesce(
        any_value(status),
        case when bool_or(event = 'lost') or epoch_ms(now()) - epoch_ms({_LAST_HEARD}) > {SILENT_SECONDS * 1000}
            then 'interrupted' else 'running' end
    ) as status,
    max(recorded_at) filter (where event = 'start') as started_at,
    max(recorded_at) filter (where event = 'end') as finished_at,
    any_value(config) as config,
    any_value(mlflow_run_id) as mlflow_run_id,
    any_value(config_key) as config_key,
    any_value(inputs) as inputs,
    any_value(summary) as summary,
    any_value(metrics) as metrics,
    any_value(error) as error,
    any_value(environment) as environment
from run_records group by run_id having bool_or(event = 'start') order by started_at
"""
_UNFINISHED = "select run_id from runs where status != 'finished'"
_LATEST = "select arg_max(run_id, finished_at) from runs where status = 'finished' group by config_key"


def query(results: Results, sql: str, parameters: Sequence[object] = ()) -> pa.Table:
    """Return the rows of `sql` over the workspace's tables, as they are now."""
    workspace = results.workspace
    with closing(_connect()) as connection:
        source = _local_source(Path(workspace.results.path))
        if not workspace.root.is_local:
            source = _remote_source(results, connection)
        try:
            for name, view in _views(results.tables, source).items():
                # Making a view reads the footers of its files, so only those that the query can mean are made.
                if name in ("run_records", "runs") or _may_use(sql, name):
                    connection.execute(f"create view {name} as {view}")
        except duckdb.Error as error:
            raise _unreadable(error) from None
        try:
            rows = connection.sql(sql, params=list(parameters) or None)
            return pa.table({}) if rows is None else rows.to_arrow_table()
        except duckdb.Error as error:
            tables = ", ".join(["runs", *(table.name for table in results.tables)])
            raise InputError(f"{error}\nThe tables are {tables}; `describe TABLE` lists the columns.") from None


def refresh_database(results: Results) -> Path:
    """Return the path of `results.duckdb`, made anew if it is missing, or is for another place or other schemas."""
    workspace = results.workspace
    database = workspace.databases / "results.duckdb"
    folder = workspace.databases / "results"
    if not workspace.root.is_local:
        _mirror(results, Location.parse(folder))
    views = _views(results.tables, _local_source(folder))
    # Kept beside the database, which cannot be opened while a client holds it for writing.
    stamp = workspace.databases / ".results.stamp"
    wanted = content_key(views, [table.schema.names for table in results.stored_tables])
    if database.exists() and stamp.exists() and stamp.read_text() == wanted:
        return database
    # Made in the temporary folder, because DuckDB cannot create a file under every name that a workspace can have.
    with tempfile.TemporaryDirectory() as temporary:
        draft = Location.parse(temporary) / database.name
        try:
            with closing(_connect()) as connection:
                connection.execute(f"attach {_literal(draft.path)} as draft (storage_version 'v1.0.0'); use draft")
                for name, view in views.items():
                    connection.execute(f"create view {name} as {view}")
        except duckdb.Error as error:
            raise _unreadable(error) from None
        database.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        draft.copy_to(Location.parse(database))
    stamp.write_text(wanted)
    return database


def _connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    connection.execute("set enable_progress_bar = false")
    return connection


def _views(tables: Sequence[Table], source: Callable[[Table], str]) -> dict[str, str]:
    views = {RUN_RECORDS.name: f"select * from {source(RUN_RECORDS)}", "runs": _RUNS}
    for table in tables:
        views[table.name] = f"select * from {source(table)} where run_id not in ({_UNFINISHED})"
        views[f"latest_{table.name}"] = f"select * from {source(table)} where run_id in ({_LATEST})"
    return views


def _may_use(sql: str, view: str) -> bool:
    """Whether the query names the view, or may ask the catalogue what there is."""
    return any(word in sql.lower() for word in (view, "show", "tables", "duckdb_", "_schema", "pg_", "sqlite_"))


def _local_source(folder: Path) -> Callable[[Table], str]:
    def source(table: Table) -> str:
        pattern = _literal(f"{glob.escape(str(folder / table.name))}/*.parquet")
        return f"read_parquet({pattern}, union_by_name = true, hive_partitioning = false)"

    return source


def _remote_source(results: Results, connection: duckdb.DuckDBPyConnection) -> Callable[[Table], str]:
    """Read through pyarrow, so that DuckDB needs neither an extension nor credentials of its own."""
    import pyarrow.dataset as ds

    workspace = results.workspace
    for table in results.stored_tables:
        paths = [entry.location.path for entry in table_files(workspace, table)]
        dataset = ds.FileSystemDataset.from_paths(
            paths, table.schema, ds.ParquetFileFormat(), workspace.root.filesystem
        )
        connection.register(f"_{table.name}_files", dataset)
    return lambda table: f"_{table.name}_files"


def _mirror(results: Results, copy: Location) -> None:
    for table in results.stored_tables:
        remote = table_files(results.workspace, table)
        for name in {entry.location.name for entry in (copy / table.name).entries()} - {
            e.location.name for e in remote
        }:
            if name.endswith(".parquet"):  # Its run has been removed.
                (copy / table.name / name).remove()
        for entry in remote:
            local = copy / table.name / entry.location.name
            if not local.is_file() or local.name.endswith((".heartbeat.parquet", ".mlflow.parquet")):
                entry.location.copy_to(local)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _unreadable(error: duckdb.Error) -> OSError:
    return OSError(f"a result file cannot be read: {error}\nRun `spanwise verify` to list the damaged files.")
