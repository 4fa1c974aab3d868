"""The Parquet files under `results/`, which are the truth behind both databases."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.errors import require_readable
from spanwise.storage.filesystem.location import Entry, Location
from spanwise.storage.keys import content_key
from spanwise.storage.results.tables import RUN_RECORDS, Table
from spanwise.storage.workspace.layout import Workspace

_SCHEMA_FILE = re.compile(r"0-schema-v(\d+)-\w+\.parquet")


@dataclass(frozen=True)
class Results:
    """A workspace's results: the records of its runs, and `tables`."""

    workspace: Workspace
    tables: Sequence[Table]

    @property
    def stored_tables(self) -> list[Table]:
        """Every table that has files."""
        return [RUN_RECORDS, *self.tables]


def table_files(workspace: Workspace, table: Table) -> list[Entry]:
    """Return a table's Parquet files."""
    return [entry for entry in (workspace.results / table.name).entries() if entry.location.name.endswith(".parquet")]


def declare_tables(results: Results) -> None:
    """Give each table a zero-row file, which states its columns and its format version before it has any rows."""
    workspace = results.workspace
    for table in results.stored_tables:
        present = {entry.location.name: entry.location for entry in table_files(workspace, table)}
        for name, file in present.items():
            if declared := _SCHEMA_FILE.fullmatch(name):
                require_readable(f"{table.name} table", int(declared[1]), table.format_version, file)
        # The name sorts first, because DuckDB takes the order of the columns from the first file.
        name = f"0-schema-v{table.format_version}-{content_key(table.schema.names)[:8]}.parquet"
        if name not in present:
            write_rows(workspace.results / table.name / name, table, [], {})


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
