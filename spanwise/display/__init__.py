"""Showing a command's result, to a person or as JSON."""

import json
from typing import Any

from spanwise.display.data import jsonable


def show(command: str, result: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(jsonable(result), allow_nan=False))
        return
    from rich.console import Console

    from spanwise.display.terminal import VIEWS

    # With markup off, no text of a user's can be read as a style.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1 << 16  # A file or a pipe gets whole lines.
    VIEWS[command](console, result)
