"""From sections to HTML. Every text of a user's is escaped, and the only script is the page's own."""

import base64
import hashlib
import json
from functools import cache
from importlib import resources
from typing import Any

import jinja2

from spanwise.workflows.findings import MOST_FINDINGS

_LONGEST_CELL = 160


def render(template: str, **values: Any) -> str:
    """Return one of this package's templates, filled with `values`."""
    return _environment().get_template(template).render(**values)


def cell(value: Any) -> str:
    """Return a value as a table shows it."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list):
        value = ", ".join(map(cell, value[:_LONGEST_CELL]))
    text = "" if value is None else json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}\N{HORIZONTAL ELLIPSIS}"


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(str(__package__), "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    script = resources.files(__package__).joinpath("templates/tables.js").read_text()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": script, "script_digest": digest, "most_findings": MOST_FINDINGS}
    environment.filters["cell"] = cell
    return environment
