"""DuckDB views over the result files: in memory for a query, and in `results.duckdb` for other clients."""

import glob
import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from duckdb.func import PythonUDFType
from duckdb.sqltypes import BIGINT, VARCHAR

from spanwise.storage.errors import InputError, SpanwiseError, unreadable_result
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.results.files import Results, schema_file, table_files
from spanwise.storage.results.records import SILENT_SECONDS, events_of, read_run_records, recorded_events
from spanwise.storage.results.tables import RUN_RECORDS, RUNS, Table
from spanwise.storage.workspace.layout import Workspace

Parameters = Sequence[object] | Mapping[str, object]  # For each `?`, or by name for each `$name`.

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

_PAUSES = (0, 0.1, 0.3, 1, 3, 10)  # Seconds before each attempt at a query, in which a removal can finish.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexedDocuments:
    """The documents of an index, for the view `documents`.

    rows: yields batches of `id`, `source`, `metadata`, `tokens` and `position`, each time that DuckDB reads them.
    texts: takes some documents' positions. It is called only for the rows whose `text` a query needs.
    """

    name: str
    schema: pa.Schema
    rows: Callable[[], Iterable[pa.RecordBatch]]
    texts: Callable[[Ints], pa.Array]

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self.rows()).__arrow_c_stream__(requested_schema)


def query(
    results: Results,
    sql: str,
    parameters: Parameters = (),
    *,
    run_id: str | None = None,
    documents: Sequence[IndexedDocuments] = (),
) -> pa.Table:
    """Return the rows of `sql` over the workspace's tables as they are now, or over the files of one run alone."""
    for pause in _PAUSES:  # A run may be removed meanwhile, and then its rows must be all there or all gone.
        time.sleep(pause)
        ended = _ended_runs(results.workspace, run_id)
        with suppress(FileNotFoundError):
            rows = _query(results, sql, parameters, run_id, documents)
            if ended <= _ended_runs(results.workspace, run_id):
                return rows
    raise SpanwiseError("runs are being removed from the workspace.\nQuery it again once that is done.")


def _ended_runs(workspace: Workspace, run_id: str | None) -> set[str]:
    events = {run_id: events_of(workspace, run_id)} if run_id else recorded_events(workspace)
    return {run for run, recorded in events.items() if "end" in recorded}


def _query(
    results: Results, sql: str, parameters: Parameters, run_id: str | None, documents: Sequence[IndexedDocuments]
) -> pa.Table:
    workspace = results.workspace
    # Making a view reads the footers of its files, so only those that the query can mean are made.
    used = [table for table in results.tables if _may_use(sql, table.name)]
    files = {table: table_files(workspace, table, run_id) for table in used}
    with closing(_connect()) as connection:
        if used or _may_use(sql, "run"):
            connection.register("_run_records", read_run_records(workspace, run_id))
            sources = {table: _source(connection, workspace, table, files[table]) for table in used}
            try:
                for name, view in _views({RUN_RECORDS: "_run_records", **sources}).items():
                    if not name.startswith("latest_") or _may_use(sql, name):
                        connection.execute(f"create view {name} as {view}")
                        if "comment" in sql.lower() or "duckdb_" in sql.lower():
                            connection.execute(_comments(results, name))
            except duckdb.Error as error:
                _require_present(files, error)
                raise unreadable_result(error) from None
        if documents:
            selects = [_documents(connection, number, each) for number, each in enumerate(documents)]
            connection.execute(f"create view documents as {' union all '.join(selects)}")
        try:
            rows = connection.sql(sql, params=parameters or None)
            return pa.table({}) if rows is None else rows.to_arrow_table()
        except duckdb.Error as error:
            _require_present(files, error)
            tables = ", ".join(["runs", *(table.name for table in results.tables)])
            tables += ", documents" if documents else ", and with --index documents"
            raise InputError(f"{error}\nThe tables are {tables}; `describe TABLE` lists the columns.") from None


def _documents(connection: DuckDBPyConnection, number: int, documents: IndexedDocuments) -> str:
    def texts(positions: pa.ChunkedArray) -> pa.Array:
        return documents.texts(np.asarray(positions))

    connection.register(f"_documents_{number}", documents)
    connection.create_function(f"_text_{number}", texts, [BIGINT], VARCHAR, type=PythonUDFType.ARROW)
    return (
        f"select {_literal(documents.name)} as index_name, id, source, metadata::json as metadata, tokens, position, "
        f"_text_{number}(position) as text from _documents_{number}"
    )


def _require_present(files: Mapping[Table, Sequence[Location]], error: duckdb.Error) -> None:
    for file in (file for of_table in files.values() for file in of_table if file.name in str(error)):
        if not file.is_file():
            raise FileNotFoundError(file.uri)


def refresh_database(results: Results, changed: Sequence[Location] | None = None) -> Path:
    """Return the path of `results.duckdb`, made anew if it is missing, or is for another place or other schemas.

    changed: the files of a remote workspace to copy for it. Default: all that this machine lacks.
    """
    workspace = results.workspace
    database = workspace.databases / "results.duckdb"
    folder = workspace.databases / "results"
    if not workspace.root.is_local:
        _copy_results(results, Location.parse(folder), changed)
    views = _views({table: _read_parquet([_pattern(folder / table.name)]) for table in results.stored_tables})
    # Kept beside the database, which cannot be opened while a client holds it for writing.
    stamp = workspace.databases / ".results.stamp"
    comments = {name: _comments(results, name) for name in views}
    wanted = content_key(views, comments, [table.schema.names for table in results.stored_tables])
    if database.exists() and stamp.exists() and stamp.read_bytes() == wanted.encode():
        return database
    # Made in the temporary folder, because DuckDB cannot create a file under every name that a workspace can have.
    with tempfile.TemporaryDirectory() as temporary:
        draft = Location.parse(temporary) / database.name
        problems = []
        with closing(_connect()) as connection:
            connection.execute(f"attach {_literal(draft.path)} as draft (storage_version 'v1.0.0'); use draft")
            for name, view in views.items():
                try:
                    connection.execute(f"create view {name} as {view}; {comments[name]}")
                except duckdb.Error as error:
                    problems.append(error)
        database.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        draft.copy_to(Location.parse(database))
    if problems:
        log.warning("%s lacks %d views, since %s", database, len(problems), unreadable_result(problems[0]))
    stamp.write_bytes(b"" if problems else wanted.encode())
    return database


def _connect() -> DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    with suppress(duckdb.InvalidInputException):  # In Jupyter without ipywidgets, it has no bar and refuses this.
        connection.execute("set enable_progress_bar = false")
    return connection


def _views(sources: Mapping[Table, str]) -> dict[str, str]:
    views = {RUN_RECORDS.name: f"select * from {sources[RUN_RECORDS]}", "runs": _RUNS}
    for table, source in sources.items():
        if table is not RUN_RECORDS:
            views[table.name] = f"select * from {source} where run_id not in ({_UNFINISHED})"
            views[f"latest_{table.name}"] = f"select * from {source} where run_id in ({_LATEST})"
    return views


def _comments(results: Results, view: str) -> str:
    """Return the statements that describe a view and its columns."""
    tables = {table.name: table for table in (RUNS, *results.stored_tables)}
    table = tables.get(view) or tables[view.removeprefix("latest_")]
    description = table.description + " Of the newest finished run of each config only." * (view != table.name)
    columns = (
        f'comment on column {view}."{name}" is {_literal(text)}' for name, text in table.meanings.items() if text
    )
    return "; ".join([f"comment on view {view} is {_literal(description)}", *columns])


def _may_use(sql: str, view: str) -> bool:
    """Whether the query names the view, or may ask the catalogue what there is."""
    return any(word in sql.lower() for word in (view, "show", "tables", "duckdb_", "_schema", "pg_", "sqlite_"))


def _source(connection: DuckDBPyConnection, workspace: Workspace, table: Table, files: Sequence[Location]) -> str:
    """An object store is read through pyarrow, so that DuckDB needs neither an extension nor credentials."""
    paths = [file.path for file in files]
    if workspace.root.is_local and paths:
        stored = _read_parquet([glob.escape(path) for path in paths])
        if schema_file(workspace, table) in files:
            return stored
        # Only an earlier release has written here, so the columns of later ones are added.
        connection.register(f"_{table.name}_columns", table.schema.empty_table())
        return f"(from _{table.name}_columns union all by name from {stored})"
    import pyarrow.dataset as ds

    dataset = ds.FileSystemDataset.from_paths(paths, table.schema, ds.ParquetFileFormat(), workspace.root.filesystem)
    connection.register(f"_{table.name}_files", dataset)
    return f"_{table.name}_files"


def _pattern(folder: Path) -> str:
    """A run's id starts with a digit, and a file's own part ends as `.00001`, `.start` or a checksum does."""
    return f"{glob.escape(str(folder))}/[0-9]*[0-9a-z].parquet"


def _read_parquet(patterns: Sequence[str]) -> str:
    return f"read_parquet([{', '.join(map(_literal, patterns))}], union_by_name = true, hive_partitioning = false)"


def _copy_results(results: Results, copy: Location, changed: Sequence[Location] | None) -> None:
    workspace = results.workspace
    wanted = [*(schema_file(workspace, table) for table in results.stored_tables), *(changed or ())]
    if changed is None:
        listings = workspace.root.map(partial(table_files, workspace), results.stored_tables)
        for table, files in zip(results.stored_tables, listings, strict=True):
            wanted += files
            for name in {*(copy / table.name).names()} - {file.name for file in files}:
                if name.endswith(".parquet"):  # Its run has been removed.
                    (copy / table.name / name).remove()

    def fetch(file: Location) -> None:
        with suppress(FileNotFoundError):
            file.copy_to(copy / file.parent.name / file.name)

    ended = {run_id for run_id, events in recorded_events(Workspace(copy.parent)).items() if "end" in events}
    missing = [
        file
        for file in dict.fromkeys(wanted)
        if not (copy / file.parent.name / file.name).is_file()
        or (file.name.endswith((".heartbeat.parquet", ".mlflow.parquet")) and file.name.partition(".")[0] not in ended)
    ]
    workspace.root.map(fetch, missing)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
