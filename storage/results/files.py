"""The Parquet files under `results/`, which are the truth behind both databases."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.errors import require_readable
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.results.tables import RUN_RECORDS, Table
from spanwise.storage.workspace.layout import Workspace

_SCHEMA_FILE = re.compile(r"0-schema-v(\d+)-\w+\.parquet")
_OUR_FILE = re.compile(rf"{_SCHEMA_FILE.pattern}|\d{{8}}-\d{{6}}-\w+\.\w+\.parquet")


@dataclass(frozen=True)
class Results:
    """A workspace's results: the records of its runs, and `tables`."""

    workspace: Workspace
    tables: Sequence[Table]

    @property
    def stored_tables(self) -> list[Table]:
        """Every table that has files."""
        return [RUN_RECORDS, *self.tables]


def table_files(workspace: Workspace, table: Table, run_id: str | None = None) -> list[Location]:
    """Return a table's Parquet files: all, or those that state its columns and those of one run."""
    folder = workspace.results / table.name
    starts = ("0-schema-", f"{run_id}.") if run_id else ""
    return [folder / name for name in sorted(folder.names()) if name.startswith(starts) and _OUR_FILE.fullmatch(name)]


def schema_file(workspace: Workspace, table: Table) -> Location:
    """Return a table's zero-row file. It sorts first, because DuckDB takes the order of the columns from the first."""
    name = f"0-schema-v{table.format_version}-{content_key(table.schema.names)[:8]}.parquet"
    return workspace.results / table.name / name


def declare_tables(results: Results, *, quickly: bool = False) -> None:
    """Give each table a zero-row file, which states its columns and its format version before it has any rows.

    quickly: on an object store, list no table that has its file. So a later format version removes the earlier's file.
    """
    workspace = results.workspace

    def declare(table: Table) -> None:
        file = schema_file(workspace, table)
        if quickly and not file.is_local and file.is_file():
            return
        names = file.parent.names()
        for declared in filter(None, map(_SCHEMA_FILE.fullmatch, names)):
            require_readable(f"{table.name} table", int(declared[1]), table.format_version, file.parent / declared[0])
            if int(declared[1]) < table.format_version:
                (file.parent / declared[0]).remove()
        if file.name not in names:
            write_rows(file, table, [], {})

    workspace.results.map(declare, results.stored_tables)


def as_rows(table: Table, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Turn dictionaries into the columns of `table` that they name."""
    listed = list(rows)
    names = dict.fromkeys(name for row in listed for name in row)
    return pa.Table.from_pylist(listed, pa.schema([table.schema.field(name) for name in names]))


def write_rows(file: Location, table: Table, parts: Iterable[pa.Table], constants: Mapping[str, Any]) -> None:
    """Write `parts` as one file with the table's schema. A column that they lack is its constant, or NULL."""
    with (
        file.writer() as stream,
        pq.ParquetWriter(stream, table.schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for part in parts:
            if unknown := {*part.column_names, *constants} - set(table.schema.names):
                raise KeyError(f"{table.name} has no columns {sorted(unknown)}")
            if part.num_rows:
                columns = [_column(part, field, constants) for field in table.schema]
                writer.write_table(pa.Table.from_arrays(columns, schema=table.schema))


def _column(part: pa.Table, field: pa.Field, constants: Mapping[str, Any]) -> pa.Array | pa.ChunkedArray:
    if field.name not in part.column_names:
        return pa.repeat(pa.scalar(constants.get(field.name), field.type), part.num_rows)
    column = part[field.name].cast(field.type)
    if pa.types.is_floating(field.type):
        return pa.array(column.to_numpy(), from_pandas=True)  # An undefined score is NULL, not NaN.
    return column
