"""Results as JSON values."""

import math
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

import pyarrow as pa


def jsonable(value: Any) -> Any:
    if hasattr(value, "as_json"):
        return jsonable(value.as_json())
    if is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, pa.Table):
        names = column_names(value)
        return [dict(zip(names, map(jsonable, row), strict=True)) for row in rows(value)]
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, pa.MonthDayNano):
        return {"months": value.months, "days": value.days, "seconds": value.nanoseconds / 1e9}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int) else str(value)


def rows(table: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def column_names(table: pa.Table) -> list[str]:
    """Return the names, numbered as DuckDB does where a query gives two columns the same one."""
    names: list[str] = []
    for name in table.column_names:
        candidates = (f"{name}_{number}" if number else name for number in range(len(names) + 1))
        names.append(next(candidate for candidate in candidates if candidate not in names))
    return names
