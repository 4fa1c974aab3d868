"""The summaries of units and runs: dataclasses in the code, and JSON in the workspace.

A field's name is its name in what users have stored, so it stays. A field that is added later needs a default.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

Summary = TypeVar("Summary")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def summary_values(summary: Any) -> dict[str, Any]:
    """Return a summary as a dictionary. A field whose default is None is left out for as long as it is None."""
    if summary is None or isinstance(summary, Mapping):
        return dict(summary or {})
    absent = {field.name for field in fields(summary) if field.default is None and getattr(summary, field.name) is None}
    return {name: value for name, value in asdict(summary).items() if name not in absent}


def read_summary(summary_type: type[Summary], values: object) -> Summary:
    """Return the summary that `summary_values` gave `values` for. Keys that are not its fields are ignored."""
    return cast(Summary, None if summary_type is type(None) else _adapter(summary_type).validate_python(values))
