"""Rows of a table, as dictionaries by column, and putting rows or other items into groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Key = TypeVar("Key")

Row = dict[str, Any]
Rows = Sequence[Mapping[str, Any]]


def grouped_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items that share each value of `key`, in the order in which the values first come."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def grouped(rows: Iterable[Mapping[str, Any]], *columns: str) -> dict[Any, list[Any]]:
    """Return the rows that share each value of a column, or each tuple of the values of several."""
    return grouped_by(rows, itemgetter(*columns))


def batches(items: Iterable[Item], size: float, weigh: Callable[[Item], float] = lambda _: 1) -> Iterator[list[Item]]:
    """Yield runs of neighbouring items. Each ends as soon as its items' weights add up to `size`."""
    batch = []
    weight = 0.0
    for item in items:
        batch.append(item)
        weight += weigh(item)
        if weight >= size:
            yield batch
            batch = []
            weight = 0
    if batch:
        yield batch


def rows_table(rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Return rows as a table with every column that any of them has. Publishing it gives the columns their types."""
    listed = list(rows)
    names = dict.fromkeys(name for row in listed for name in row)
    return pa.table({name: [row.get(name) for row in listed] for name in names})
