"""Tables in the terminal."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from spanwise.display.text import printable


def table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    listed = list(rows)
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, name in enumerate(names):
        numeric = any(isinstance(row[column], int | float | Decimal) for row in listed)
        shown.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold")
    for row in listed:
        shown.add_row(*map(_cell, row))
    return shown


def _cell(value: Any) -> Text:
    if value is None:
        return Text("NULL", "dim")
    if isinstance(value, Text):
        return value
    if isinstance(value, float):
        return Text(f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}")
    return Text(f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else printable(str(value)))
