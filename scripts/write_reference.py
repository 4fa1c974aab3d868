"""Write the manual's reference pages from the code: `make stubs`, or `--check` in `make check`."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import spanwise
from spanwise import extension
from spanwise.extension import running
from spanwise.storage.results.tables import RUNS, SHARED_TABLES, Table
from spanwise.workflows.registry import built_in_commands
from spanwise.workflows.spec import Command

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written by `make stubs` from the code. Do not edit. -->"
SHARED_BY = 6  # A setting that so many commands have is listed once.


def tables_page() -> Iterator[str]:
    """Yield the blocks of the page of result tables."""
    yield "# Tables"
    yield (
        "Every table starts with `run_id`, and has a twin `latest_TABLE` ([results](results.md)). "
        "These descriptions are also DuckDB's comments on the views and their columns."
    )
    groups = {"Every workflow": [RUNS, *SHARED_TABLES]}
    for command in built_in_commands().values():
        listed = [table for tables in groups.values() for table in tables]
        groups[f"`{command.name}`"] = [table for table in command.tables if table not in listed]
    for title, tables in groups.items():
        if tables:
            yield f"## {title}"
            yield from map(table_block, tables)


def table_block(table: Table) -> str:
    """Return a table's heading, what a row is, and its columns."""
    columns = [[f"`{field.name}`", str(field.type), table.meanings[field.name]] for field in table.schema][1:]
    return f"### `{table.name}`\n\n{table.description}\n\n{markdown_table(['Column', 'Type', 'Means'], columns)}"


def python_page() -> Iterator[str]:
    """Yield the blocks of the page of functions and classes."""
    commands = built_in_commands()
    uses = Counter(row for command in commands.values() for row in settings(command).values())
    shared = [row for row, count in uses.items() if count >= SHARED_BY]
    yield "# Commands and Python"
    yield (
        "Each command is a function of `spanwise`. A setting such as `max_tokens` is its argument, its YAML key, and "
        "the flag `--max-tokens`. A workflow returns a [`Run`](#spanwiserun-1)."
    )
    yield " · ".join(f"[{name}](#spanwise{name})" for name in commands)
    yield "## Shared settings"
    yield markdown_table(["Setting", "Default", "Means"], shared)
    yield "## Commands"
    for command in commands.values():
        rows = settings(command)
        yield f"### `spanwise.{command.name}`"
        yield inspect.cleandoc(command.config.__doc__ or "")
        if own := [row for row in rows.values() if row not in shared]:
            yield markdown_table(["Setting", "Default", "Means"], own)
        if others := [row[0] for row in rows.values() if row in shared]:
            yield f"Shared: {', '.join(others)}."
    yield "## Functions and classes"
    for name in spanwise.__all__:
        if name not in commands:
            yield from described(f"spanwise.{name}", getattr(spanwise, name))
    yield "## For a workflow of your own"
    yield "[Architecture](architecture.md#adding-a-workflow) shows how these fit together."
    for module in (extension, running):
        members = {name: getattr(module, name) for name in module.__all__}
        rows = {name: summary(member) for name, member in members.items() if is_ours(member)}
        yield markdown_table([f"`{module.__name__}`", ""], [[f"`{name}`", text] for name, text in rows.items()])


def settings(command: Command) -> dict[str, tuple[str, str, str]]:
    """Return a row for each of a command's settings, the positional ones first."""
    config = command.config

    def row(key: str, field: FieldInfo) -> tuple[str, str, str]:
        default = "required" if field.is_required() else "" if field.default in (None, []) else f"`{field.default!r}`"
        return f"`{key}`" + (" (positional)" if key in config.arguments else ""), default, field.description or ""

    return {key: row(key, config.model_fields[key]) for key in (*config.arguments, *config.options())}


def described(name: str, member: Any) -> Iterator[str]:
    """Yield a function with its docstring, or a class with those of its methods."""
    yield f"### `{name}`"
    if inspect.isfunction(member):
        yield f"`{member.__name__}{signature(member)}`"
    yield prose(member)
    if not inspect.isclass(member):
        return
    attributes = {key: value for each in member.__mro__[::-1] if is_ours(each) for key, value in vars(each).items()}
    rows = [
        [f"`{key}{signature(value) if inspect.isfunction(value) else ''}`", prose(value)]
        for key, value in attributes.items()
        if not key.startswith("_") and (inspect.isfunction(value) or isinstance(value, property | cached_property))
    ]
    if fields := list(getattr(member, "__dataclass_fields__", ())):
        yield f"Fields: {', '.join(f'`{field}`' for field in fields)}."
    if rows:
        yield markdown_table(["Member", "Does"], rows)


def signature(function: Any) -> str:
    """Return a function's parameters with their defaults. An editor shows the types."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def is_ours(member: Any) -> bool:
    """Return whether Spanwise defines a class or a function."""
    return getattr(member, "__module__", "").startswith("spanwise.") and callable(member)


def prose(member: Any) -> str:
    """Return a docstring, with each parameter that starts a line in a paragraph of its own."""
    return re.sub(r"\n+([a-z_, ]+):", r"\n\n`\1`:", inspect.getdoc(member) or "")


def summary(member: Any) -> str:
    """Return a docstring's first sentence."""
    return re.split(r"(?<=\.)\s", prose(member))[0]


def markdown_table(names: list[str], rows: list[Any]) -> str:
    """Return a table whose cells may hold bars and line breaks."""
    lines = [names, ["---"] * len(names), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    for file, blocks in {DOCS / "tables.md": tables_page(), DOCS / "reference.md": python_page()}.items():
        text = "\n\n".join([NOTICE, *filter(None, blocks)]) + "\n"
        if "--check" not in sys.argv:
            file.write_text(text)
        elif file.read_text() != text:
            sys.exit(f"{file} is out of date.\nRun `make stubs`.")
