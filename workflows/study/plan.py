"""A study file, read and checked as a whole."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Any, Self

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.readers.settings import Settings, read_settings
from spanwise.storage.workspace.artifacts import check_name
from spanwise.workflows.config import Config
from spanwise.workflows.registry import all_workflows
from spanwise.workflows.spec import Reference, Workflow

_SECTIONS = ("name", "variables", "defaults", "steps")
_REFERENCE = re.compile(r"\$\{([^{}.]+)(?:\.([^{}]+))?\}")


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    values: dict[str, Any]
    needs: tuple[str, ...] = ()
    place: str = "the study"

    @property
    def workflow(self) -> Workflow:
        """The spec of the step's command."""
        return all_workflows()[self.command]

    @property
    def names_an_artifact(self) -> bool:
        """Whether it stores an artifact under its own name, so that `${step}` can stand for that version."""
        return any(list(artifact.settings) == ["name"] for artifact in self.workflow.makes)

    def config(self) -> Config:
        """Return the checked settings, with a stand-in for each result of another step."""
        return self.workflow.config.parse(_substituted(self.values, lambda _: "1"))

    def resolved(self, results: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the settings, given what the steps before it printed."""

        def look_up(match: re.Match[str]) -> str:
            value: Any = results[match[1]]
            if not match[2]:
                return f"{value['name']}@{value['version']}"
            for key in match[2].split("."):
                if not isinstance(value, dict) or key not in value:
                    known = suggest(key, value) if isinstance(value, dict) else "It is a single value."
                    raise InputError(f"{self.place}: {match[0]} has no {key!r}.\n{known}")
                value = value[key]
            return str(value)

        return _substituted(self.values, look_up)


@dataclass(frozen=True)
class Study:
    name: str
    steps: dict[str, Step]  # Each comes after those that it needs.

    @classmethod
    def of(cls, name: str, steps: Sequence[Step]) -> Self:
        """Return the study of `steps`, each checked, and with the needs that its settings imply."""
        named = {step.name: replace(step, values=_named(step)) for step in steps}
        needs = {}
        problems = []
        for step in named.values():
            try:
                needs[step.name] = tuple(dict.fromkeys(_needs(step, named)))
                if (config := step.config()) and step.names_an_artifact:
                    check_name(vars(config)["name"])
            except InputError as error:
                problems.append(f"{step.place}, step {step.name!r}: {error}")
        if problems:
            raise InputError("\n".join(problems))
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            place = named[error.args[1][0]].place
            raise InputError(f"{place}: steps need each other: {circle}.\nBreak the circle.") from None
        order: dict[str, Step] = {}
        while len(order) < len(named):
            ready = next(each for each in named if each not in order and {*needs[each]} <= order.keys())
            order[ready] = replace(named[ready], needs=needs[ready])
        return cls(name, order)

    def only(self, names: Sequence[str]) -> Self:
        """Return the study with the steps `names`, and those that they need. No names means all."""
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
                known = step.config().relocated(lambda path, is_data: path if path == "1" else place(path, is_data))
            except InputError as error:
                raise InputError(f"{step.place}, step {step.name!r}: {error}") from None
            steps[step.name] = {"command": step.command, "needs": list(step.needs)} | known | waiting
        return {"name": self.name, "steps": steps}


def read_study(file: str, assignments: Sequence[str] = ()) -> Study:
    """Return the study in a YAML file, checked as a whole. Each of `assignments` is NAME=VALUE for a variable."""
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
    section = content.get(key, {})
    if not isinstance(section, dict):
        where = f"{file}, line {content.lines[key]}"
        raise InputError(f"{where}: {key!r} is not a mapping.\nWrite one `name: value` a line.")
    for holder in (each for each in (content, section) if isinstance(each, Settings)):
        if repeated := holder.repeated:
            raise InputError(f"{file}, line {holder.lines[repeated[0]]}: {repeated[0]!r} comes twice.\nKeep one.")
    return dict(section)


def _step(file: str, steps: Settings, name: str, defaults: Mapping[str, Any], variables: Mapping[str, str]) -> Step:
    place = f"{file}, line {steps.lines[name]}"
    values = {key.replace("-", "_"): value for key, value in _section(file, steps, name).items()}
    command = str(values.pop("command", ""))
    needs = values.pop("needs", [])
    if command not in (workflows := all_workflows()):
        raise InputError(f"{place}: the step {name!r} has no workflow as its `command`.\n{suggest(command, workflows)}")
    values = {key: value for key, value in defaults.items() if key in workflows[command].config.model_fields} | values
    if shared := {"workspace", "address", "dry_run"} & values.keys():
        raise InputError(f"{place}: all steps share one {shared.pop()}.\nPass it to `spanwise run`.")
    values = _substituted(values, lambda match: match[0] if match[2] else variables.get(match[1], match[0]))
    needs = needs if isinstance(needs, list) else str(needs).split(",")
    return Step(name, command, values, tuple(str(each).strip() for each in needs), place)


def _named(step: Step) -> dict[str, Any]:
    return ({"name": step.name} if "name" in step.workflow.config.model_fields else {}) | step.values


def _needs(step: Step, steps: Mapping[str, Step]) -> Iterator[str]:
    references = [match for value in step.values.values() for match in _REFERENCE.finditer(str(value))]
    for name in (*step.needs, *(match[1] for match in references)):
        if name not in steps:
            raise InputError(f"there is no step or variable {name!r}. {suggest(name, steps)}")
        yield name
    if bare := [match for match in references if not match[2] and not steps[match[1]].names_an_artifact]:
        raise InputError(f"{bare[0][0]} makes nothing with a version. Name a part of its result, such as run_id.")

    needed = _artifacts(step, step.workflow.needs, steps)
    for other in steps.values():
        if other is not step and any(artifact in needed for artifact in _artifacts(other, other.workflow.makes, steps)):
            yield other.name


def _artifacts(step: Step, references: Sequence[Reference], steps: Mapping[str, Step]) -> list[object]:
    """Return the kind and the identity of each artifact that a step refers to."""

    def named(value: object) -> object:
        match = _REFERENCE.fullmatch(str(value))
        return steps[match[1]].values.get("name") if match and match[1] in steps else value

    return [
        (reference.kind, [named(step.values.get(key, reference.default)) for key in reference.settings])
        for reference in references
        if reference.when(step.values)
    ]


def _substituted(values: Mapping[str, Any], change: Callable[[re.Match[str]], str]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return _REFERENCE.sub(change, value) if isinstance(value, str) else value

    return {key: changed(value) for key, value in values.items()}
