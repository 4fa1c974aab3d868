"""Finding the specs: the `SPEC` of each package here, and of each package that has the entry point `GROUP`."""

import logging
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.results.files import Results
from spanwise.storage.results.tables import SHARED_TABLES, Table
from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.spec import Command, Workflow

GROUP = "spanwise.workflows"

log = logging.getLogger(__name__)


@cache
def built_in_commands() -> dict[str, Command]:
    """Return Spanwise's own commands by name."""
    commands: dict[str, Command] = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)], f"{__package__}."):
        if module.ispkg:
            commands |= _declared_in(module.name, commands)
    return dict(sorted(commands.items()))


@cache
def all_commands() -> dict[str, Command]:
    """Return every command by name. An installed package that cannot be loaded stops no other's commands."""
    commands = dict(built_in_commands())
    for entry_point in metadata.entry_points(group=GROUP):
        try:
            commands |= _declared_in(entry_point.value, commands)
        except Exception as error:
            log.warning("the workflows of %s are left out: %s. Repair or uninstall it.", entry_point.value, error)
    return dict(sorted(commands.items()))


def find_command(name: str) -> Command:
    """Return the command of this name."""
    if command := built_in_commands().get(name) or all_commands().get(name):
        return command
    raise InputError(f"there is no command {name!r}. {suggest(name, all_commands())}")


def all_workflows() -> dict[str, Workflow]:
    """Return the commands that can be steps of a study, by name."""
    return {name: command for name, command in all_commands().items() if isinstance(command, Workflow)}


def all_tables() -> list[Table]:
    """Return every result table."""
    return _tables_of(all_commands())


def artifact_kinds() -> list[ArtifactKind]:
    """Return every kind of artifact, in order of name."""
    kinds = {kind for workflow in all_workflows().values() for kind in workflow.artifacts}
    return sorted(kinds, key=lambda kind: kind.name)


def _declared_in(package: str, known: Mapping[str, Command]) -> dict[str, Command]:
    declared = getattr(import_module(package), "SPEC", ())
    specs = [declared] if isinstance(declared, Command) else declared
    commands = {spec.name: replace(spec, package=package) for spec in specs}
    names = ["runs", "run_records", *(table.name for table in _tables_of({**known, **commands}))]
    if taken := commands.keys() & known.keys() or {name for name in names if names.count(name) > 1}:
        raise ValueError(f"another command or table is already called {min(taken)!r}")
    return commands


def _tables_of(commands: Mapping[str, Command]) -> list[Table]:
    return list(dict.fromkeys([*SHARED_TABLES, *(table for spec in commands.values() for table in spec.tables)]))


def results_in(workspace: Workspace) -> Results:
    """Return a workspace's results, with every table."""
    return Results(workspace, all_tables())


def existing_results(where: str | None) -> Results:
    """Return the results of a workspace. One that does not exist is refused."""
    return results_in(Workspace.at(where).require())
