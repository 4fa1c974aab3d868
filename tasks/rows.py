"""Rows of a table, as dictionaries by column."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Row = dict[str, Any]
Rows = Sequence[Mapping[str, Any]]


def grouped(rows: Iterable[Mapping[str, Any]], column: str) -> dict[Any, list[Any]]:
    """Group rows by a column's value, in the order in which the values first come."""
    groups: dict[Any, list[Any]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups
