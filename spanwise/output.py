"""Showing a command's result, to a person or as JSON."""

import json
import math
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from spanwise.workflows.display import column_names, footer, plain_console, row_tuples
from spanwise.workflows.engine.result import Run
from spanwise.workflows.spec import Command, Workflow


def show(command: Command, result: Any, as_json: bool) -> None:
    """Print `result` with its command's view, or as one JSON value."""
    if as_json:
        print(json.dumps(jsonable(result), allow_nan=False))
    elif isinstance(command, Workflow) and not hasattr(result, "run_id"):  # The plan of a dry run.
        print(result)
    else:
        console = plain_console()
        if isinstance(result, Run):
            from spanwise.workflows.report.view import section_of, show_findings

            show_findings(console, section_of(result.workspace, result.run_id))
        if command.view:
            command.load(command.view)(console, result)
        elif isinstance(result, Run):
            footer(console, result)


def jsonable(value: Any) -> Any:
    """Return a result as plain JSON values, with null for a number that is not finite."""
    if hasattr(value, "as_json"):
        return jsonable(value.as_json())
    if is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, pa.Table):
        names = column_names(value)
        return [dict(zip(names, map(jsonable, row), strict=True)) for row in row_tuples(value)]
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
