"""Write the types of the commands' Python functions, from their configs: `make stubs`, or `--check` in `make check`."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from spanwise.workflows.config import COMMA_SEPARATED, PATH, SCALED
from spanwise.workflows.engine.dry_run import Plan
from spanwise.workflows.engine.result import Run
from spanwise.workflows.queries.config import CONDITIONS
from spanwise.workflows.registry import built_in_commands
from spanwise.workflows.spec import Command, Workflow

PACKAGE = Path(__file__).parents[1] / "spanwise"
HEADER = """# Written by `make stubs` from the configs. Do not edit.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, overload
{imports}

class _ArrowTable(Protocol):
    def __arrow_c_stream__(self) -> object: ...

class _Dataset(Protocol):
    def with_format(self) -> object: ...

_Path: TypeAlias = str | PathLike[str]
_Table: TypeAlias = _ArrowTable | _Dataset | Mapping[str, Any]
_InMemory: TypeAlias = _Table | Sequence[_Table | _Path]
"""


def accepted_types(annotation: Any) -> list[str]:
    """Return the types that a setting takes, which are more than the one it is converted to."""
    annotation, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    origin = get_origin(annotation)
    if PATH in marks:
        return ["_Path"]
    if SCALED in marks:
        return ["int", "str"]
    if origin in (Union, UnionType):
        return [name for member in get_args(annotation) for name in accepted_types(member)]
    if origin is list:
        items = accepted_types(get_args(annotation)[0])
        if CONDITIONS in marks:
            return ["Sequence[str]", "Mapping[str, Any]"]
        if COMMA_SEPARATED in marks:
            return [f"Sequence[{union(items)}]", *(item for item in items if not item.startswith("Literal")), "str"]
        return [f"Sequence[{union(items)}]", *items]
    if origin is Literal:
        return [f"Literal{list(get_args(annotation))}"]
    return ["None" if annotation is NoneType else annotation.__name__]


def union(names: list[str]) -> str:
    """Return the annotation that allows each of `names`."""
    return " | ".join(dict.fromkeys(names))


def returned_types(command: Command) -> tuple[Any, ...]:
    """Return the classes of a command's result."""
    returned = Run if isinstance(command, Workflow) else get_type_hints(command.load(command.run))["return"]
    return get_args(returned) if get_origin(returned) is UnionType else (returned,)


def function_stub(command: Command) -> str:
    """Return a command's `def`, with its docstring. A workflow has a second, since its dry run returns a `Plan`."""
    config = command.config

    def parameter(key: str) -> str:
        field = config.model_fields[key]
        default = "" if field.is_required() else f" = {field.default!r}" if len(repr(field.default)) < 50 else " = ..."
        accepted = accepted_types(field.rebuild_annotation()) + ["_InMemory"] * config.takes_data(key)
        return f"{key}: {union(accepted)}{default}"

    rest = "*"
    if config.arguments and config.takes_many(last := config.arguments[-1]):
        rest = f"*more: {union(accepted_types(get_args(config.model_fields[last].annotation)[0]))}"
    parameters = ", ".join([*map(parameter, config.arguments), rest, *map(parameter, config.options())])
    returned = union([str(each) if get_origin(each) else each.__name__ for each in returned_types(command)])
    about = inspect.cleandoc(config.__doc__ or "").partition("\n")[0]
    stub = f'def {command.name}({parameters}) -> {returned}:\n    """{about}"""\n'
    if not isinstance(command, Workflow):
        return stub
    real = stub.replace(parameter("dry_run"), "dry_run: Literal[False] = False")
    planned = stub.replace(parameter("dry_run"), "dry_run: Literal[True]").replace("-> Run", "-> Plan")
    return f"@overload\n{real}@overload\n{planned}"


def formatted(text: str, file: Path) -> str:
    """Return `text` with its imports sorted and its layout as ruff has it."""
    for arguments in (["check", "--select", "I", "--fix", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--stdin-filename", str(file)]
        text = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def stubs() -> dict[Path, str]:
    """Return what each stub should hold."""
    commands = built_in_commands().values()
    classes = {Plan} | {each for command in commands for each in returned_types(command) if not get_origin(each)}
    imports = "\n".join(f"from {each.__module__} import {each.__name__}" for each in classes)
    exports = "".join(f"from .commands import {command.name} as {command.name}\n" for command in commands)
    texts = {
        "commands.pyi": "\n".join([HEADER.format(imports=imports), *map(function_stub, commands)]),
        "__init__.pyi": re.sub(r"(from \.commands .*\n)+", exports, (PACKAGE / "__init__.pyi").read_text()),
    }
    return {PACKAGE / name: formatted(text, PACKAGE / name) for name, text in texts.items()}


if __name__ == "__main__":
    for file, text in stubs().items():
        if "--check" not in sys.argv:
            file.write_text(text)
        elif file.read_text() != text:
            sys.exit(f"{file} is out of date.\nRun `make stubs`.")
