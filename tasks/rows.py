"""Rows of a table, as dictionaries by column."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

Row = dict[str, Any]
Rows = Sequence[Mapping[str, Any]]


def grouped(rows: Iterable[Mapping[str, Any]], column: str) -> dict[Any, list[Any]]:
    """Group rows by a column's value, in the order in which the values first come."""
    groups: dict[Any, list[Any]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def rows_table(rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Return rows as a table with every column that any of them has. Publishing it gives the columns their types."""
    listed = list(rows)
    names = dict.fromkeys(name for row in listed for name in row)
    return pa.table({name: [row.get(name) for row in listed] for name in names})
