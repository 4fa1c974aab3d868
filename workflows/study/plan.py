"""A study file, read and checked as a whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Any

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.readers.settings import Settings, read_settings
from spanwise.storage.workspace.artifacts import check_name
from spanwise.workflows.engine.config import Config, WorkflowConfig
from spanwise.workflows.registry import COMMANDS

WORKFLOWS = [name for name, command in COMMANDS.items() if issubclass(command.config, WorkflowConfig) and name != "run"]

_SECTIONS = ("name", "variables", "defaults", "steps")
_REFERENCE = re.compile(r"\$\{([^{}.]+)(?:\.([^{}]+))?\}")
# The settings that name an artifact, with the command that makes it.
_MADE_BY = {"index": "index", "matcher": "distill", "saved": "concepts", "transfer": "concepts", "detector": "concepts"}


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    values: dict[str, Any]
    needs: tuple[str, ...] = ()
    place: str = "the study"

    def config(self) -> Config:
        """Check the settings, with a stand-in for each result of another step."""
        return COMMANDS[self.command].config.parse(_substituted(self.values, lambda _: "1"))

    def resolved(self, results: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the settings, given what the steps before it printed."""

        def look_up(found: re.Match[str]) -> str:
            value: Any = results[found[1]]
            if not found[2]:
                return f"{value['name']}@{value['version']}"
            for key in found[2].split("."):
                if not isinstance(value, dict) or key not in value:
                    known = suggest(key, value) if isinstance(value, dict) else "It is a single value."
                    raise InputError(f"{self.place}: {found[0]} has no {key!r}.\n{known}")
                value = value[key]
            return str(value)

        return _substituted(self.values, look_up)


@dataclass(frozen=True)
class Study:
    name: str
    steps: dict[str, Step]  # Each comes after those that it needs.

    @classmethod
    def of(cls, name: str, steps: Sequence[Step]) -> Study:
        """Add the needs that the settings imply, and check every step."""
        named = {step.name: replace(step, values=_named(step)) for step in steps}
        needs, problems = {}, []
        for step in named.values():
            try:
                needs[step.name] = tuple(dict.fromkeys(_needs(step, named)))
                if (config := step.config()) and step.command in _MADE_BY.values():
                    check_name(vars(config)["name"])
            except InputError as error:
                problems.append(f"{step.place}, step {step.name!r}: {error}")
        if problems:
            raise InputError("\n".join(problems))
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            raise InputError(
                f"{named[error.args[1][0]].place}: steps need each other: {circle}.\nBreak the circle."
            ) from None
        order: dict[str, Step] = {}
        while len(order) < len(named):
            ready = next(each for each in named if each not in order and {*needs[each]} <= order.keys())
            order[ready] = replace(named[ready], needs=needs[ready])
        return cls(name, order)

    def only(self, names: Sequence[str]) -> Study:
        if unknown := [name for name in names if name not in self.steps]:
            raise InputError(f"the study has no step {unknown[0]!r}.\n{suggest(unknown[0], self.steps)}")
        kept = set(names or self.steps)
        for step in reversed(self.steps.values()):
            kept.update(step.needs if step.name in kept else ())
        return replace(self, steps={name: step for name, step in self.steps.items() if name in kept})

    def relocated(self, place: Callable[[str, bool], str]) -> dict[str, Any]:
        """Return the content of a file of this study, with its paths replaced as in `Config.relocated`."""
        steps = {}
        for step in self.steps.values():
            waiting = {key: value for key, value in step.values.items() if _REFERENCE.search(str(value))}
            try:
                settled = step.config().relocated(lambda path, is_data: path if path == "1" else place(path, is_data))
            except InputError as error:
                raise InputError(f"{step.place}, step {step.name!r}: {error}") from None
            steps[step.name] = {"command": step.command, "needs": list(step.needs)} | settled | waiting
        return {"name": self.name, "steps": steps}


def read_study(file: str, assignments: Sequence[str] = ()) -> Study:
    content = read_settings(file)
    if unknown := [key for key in content if key not in _SECTIONS]:
        where = f"{file}, line {content.lines[unknown[0]]}"
        raise InputError(f"{where}: a study has no section {unknown[0]!r}.\n{suggest(unknown[0], _SECTIONS)}")
    variables, defaults, listed = (_section(file, content, key) for key in _SECTIONS[1:])
    if not listed:
        raise InputError(f"{file} has no steps.\nUnder `steps:`, give each a name, a `command` and its settings.")
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or key not in variables:
            raise InputError(
                f"--set {assignment} is not NAME=VALUE for a variable of {file}.\n{suggest(key, variables)}"
            )
        variables[key] = value
    if clash := [key for key in variables if key in listed or not isinstance(variables[key], str)]:
        raise InputError(f"{file}: the variable {clash[0]!r} is a step too, or is not one text.\nChange it.")

    shared = {key.replace("-", "_"): value for key, value in defaults.items()}
    steps = [_step(file, content["steps"], name, shared, variables) for name in content["steps"].lines]
    if unused := [key for key in shared if not any(key in step.values for step in steps)]:
        raise InputError(
            f"{file}: no step has the setting {unused[0]!r}, which is under `defaults`.\nCheck its spelling."
        )
    return Study.of(str(content.get("name") or PurePosixPath(file).stem), steps)


def _section(file: str, content: Settings, key: str) -> dict[str, Any]:
    found = content.get(key, {})
    if not isinstance(found, dict):
        raise InputError(
            f"{file}, line {content.lines[key]}: {key!r} is not a mapping.\nWrite one `name: value` a line."
        )
    for holder in (each for each in (content, found) if isinstance(each, Settings)):
        if repeated := holder.repeated:
            raise InputError(f"{file}, line {holder.lines[repeated[0]]}: {repeated[0]!r} comes twice.\nKeep one.")
    return dict(found)


def _step(file: str, steps: Settings, name: str, defaults: Mapping[str, Any], variables: Mapping[str, str]) -> Step:
    place = f"{file}, line {steps.lines[name]}"
    values = {key.replace("-", "_"): value for key, value in _section(file, steps, name).items()}
    command, needs = str(values.pop("command", "")), values.pop("needs", [])
    if command not in WORKFLOWS:
        raise InputError(f"{place}: the step {name!r} has no workflow as its `command`.\n{suggest(command, WORKFLOWS)}")
    values = {key: value for key, value in defaults.items() if key in COMMANDS[command].config.model_fields} | values
    if own := {"workspace", "address"} & values.keys():
        raise InputError(f"{place}: all steps share one {own.pop()}.\nPass it to `spanwise run`.")
    values = _substituted(values, lambda found: found[0] if found[2] else variables.get(found[1], found[0]))
    needs = needs if isinstance(needs, list) else str(needs).split(",")
    return Step(name, command, values, tuple(str(each).strip() for each in needs), place)


def _named(step: Step) -> dict[str, Any]:
    return ({"name": step.name} if "name" in COMMANDS[step.command].config.model_fields else {}) | step.values


def _needs(step: Step, steps: Mapping[str, Step]) -> Iterator[str]:
    references = [found for value in step.values.values() for found in _REFERENCE.finditer(str(value))]
    for name in (*step.needs, *(found[1] for found in references)):
        if name not in steps:
            raise InputError(f"there is no step or variable {name!r}. {suggest(name, steps)}")
        yield name
    if bare := [found for found in references if not found[2] and steps[found[1]].command not in _MADE_BY.values()]:
        raise InputError(f"{bare[0][0]} makes nothing with a version. Name a part of its result, such as run_id.")

    def artifact(own: Step, key: str) -> object:
        found = _REFERENCE.fullmatch(str(value := own.values.get(key)))
        return steps[found[1]].values.get("name") if found and found[1] in steps else value

    for other in (other for other in steps.values() if other is not step):
        used = [artifact(step, key) for key, maker in _MADE_BY.items() if maker == other.command]
        embeds = other.command == "embed" and step.command == "evaluate"
        alike = all(artifact(other, key) == artifact(step, key) for key in ("index", "matcher"))
        fits = other.values.get("fit_gate") and not step.values.get("fit_gate")
        gated = fits and step.values.get("gate") == other.values.get("gate", "fitted")
        if (used and other.values["name"] in used) or (embeds and alike) or gated:
            yield other.name


def _substituted(values: Mapping[str, Any], change: Callable[[re.Match[str]], str]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        return _REFERENCE.sub(change, value) if isinstance(value, str) else value

    return {
        key: list(map(changed, value)) if isinstance(value, list) else changed(value) for key, value in values.items()
    }
