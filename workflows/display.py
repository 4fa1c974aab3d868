"""What the views in the terminal share: safe text, numbers, tables, and a run's last line."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from spanwise.workflows.engine.result import Run

_STYLES = dict.fromkeys(("finished", "succeeded", "done", "valid"), "green") | {"running": "cyan", "failed": "red"}

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain_console(*, stderr: bool = False) -> Console:
    """Return a console on which no text of a user's is read as a style, and a file or a pipe gets whole lines."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not (console.is_terminal or console.is_jupyter):
        console.width = 1 << 16
    return console


def printable(text: str) -> str:
    """Return `text` with line breaks and control characters as escapes, so that they are seen and not obeyed."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def quoted(text: str) -> str:
    """Put `text` in quotes, which make its spaces visible."""
    return f'"{printable(text)}"'


def counted(number: int, noun: str) -> str:
    """Return a number with its noun: `1 shard`, `1,200 shards`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number_text(value: float | None, form: str = ".3f") -> str:
    """Return a number in the format `form`, or an empty text for None."""
    return "" if value is None else f"{value:{form}}"


def interval_text(row: Mapping[str, Any], form: str = ".3f") -> str:
    """Return a row's `ci_low` to its `ci_high`, or an empty text if it has no interval."""
    return "" if row.get("ci_low") is None else f"{row['ci_low']:{form}} to {row['ci_high']:{form}}"


def estimate_texts(row: Mapping[str, Any], column: str, form: str = ".3f") -> tuple[str, str]:
    """Return a row's `column` and its interval, as two cells."""
    return number_text(row.get(column), form), interval_text(row, form)


def footer(console: Console, run: Run, tables: str = "") -> None:
    """Print the records that a run left out, its id, its time and its `tables`."""
    if left_out := run.summary.get("left_out"):
        records = (counted(count, f"{reason} record") for reason, count in left_out.items())
        console.print(f"Left out: {', '.join(records)}")
    total = sum(run.timings.values())
    startup = run.timings["startup"]
    where = f" Tables: {tables}." if tables else ""
    console.print(f"Run {run.run_id} took {total:.1f} s, {startup:.1f} s of it to start.{where}", style="dim")


def status_text(status: str) -> Text:
    """Return a status in its colour."""
    return Text(status, _STYLES.get(status, "yellow"))


def row_tuples(table: pa.Table) -> list[tuple[Any, ...]]:
    """Return a table's rows as tuples, which may have two columns of one name."""
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def column_names(table: pa.Table) -> list[str]:
    """Return the names, numbered as DuckDB does where a query gives two columns the same one."""
    names: list[str] = []
    for name in table.column_names:
        candidates = (f"{name}_{number}" if number else name for number in range(len(names) + 1))
        names.append(next(candidate for candidate in candidates if candidate not in names))
    return names


def text_table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Return `rows` as a table to print, with its numbers aligned to the right."""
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
