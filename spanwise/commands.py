"""Each command as a Python function, made from its spec. `make stubs` writes their types to `commands.pyi`."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature, cleandoc
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.in_memory import as_paths
from spanwise.workflows.registry import find_command
from spanwise.workflows.spec import Command


@cache
def __getattr__(name: str) -> Callable[..., Any]:
    try:
        return _function(find_command(name))
    except InputError:
        raise AttributeError(f"module 'spanwise' has no attribute {name!r}") from None


def _function(command: Command) -> Callable[..., Any]:
    config = command.config
    names = config.arguments

    def function(*arguments: Any, **settings: Any) -> Any:
        if len(arguments) > len(names):
            if not (names and config.takes_many(names[-1])):
                raise InputError(f"{command.name} takes {len(names)} positional arguments, and the rest by name.")
            arguments = (*arguments[: len(names) - 1], arguments[len(names) - 1 :])
        with as_paths(config, dict(**dict(zip(names, arguments, strict=False)), **settings)) as values:
            return run_command(command, values)

    parameters = []
    lines = [cleandoc(config.__doc__ or ""), ""]
    for key in (*names, *config.options()):
        field = config.model_fields[key]
        kind = Parameter.POSITIONAL_OR_KEYWORD if key in names else Parameter.KEYWORD_ONLY
        parameters.append(Parameter(key, kind, default=Parameter.empty if field.is_required() else field.default))
        lines.append(f"{key}: {field.description}")
    function.__name__ = function.__qualname__ = command.name
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(lines)
    return function
