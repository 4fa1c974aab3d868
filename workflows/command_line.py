"""From a config class to its flags, and from the flags that were typed back to its settings."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource

from spanwise.storage.errors import InputError
from spanwise.workflows.config import VERBATIM, Config, flag
from spanwise.workflows.registry import find_command
from spanwise.workflows.spec import Command


@dataclass(frozen=True)
class Invocation:
    command: Command
    values: dict[str, Any]
    as_json: bool


def click_command(name: str) -> click.Command:
    """Return the Click command that has a command's flags and help."""
    config = find_command(name).config
    arguments = (f"{key.upper()}: {config.model_fields[key].description}" for key in config.arguments)
    about = "\n\n".join([inspect.cleandoc(config.__doc__ or ""), *arguments])
    return click.Command(name, params=_parameters(config), help=about)


def invocation(context: click.Context) -> Invocation:
    """Return the command with its settings: what was typed, over what `--config` gives."""
    from spanwise.storage.readers.settings import read_settings

    typed = dict(context.params)
    file = typed.pop("config_file")
    as_json = typed.pop("as_json")
    given = {key: typed[key] for key in typed if context.get_parameter_source(key) is ParameterSource.COMMANDLINE}
    command = find_command(str(context.command.name))
    written = read_settings(file).with_underscores() if file else {}
    written = {key: value for key, value in written.items() if value != "" or key in command.config.may_be_empty}
    return Invocation(command, written | given, as_json)


def parse_words(words: Sequence[str]) -> Invocation:
    """Return what a command line asks for, with or without the program's own name."""
    name, *rest = words[1:] if words[0] == "spanwise" and words[1:] else words
    try:
        return invocation(click_command(name).make_context(f"spanwise {name}", list(rest)))
    except click.ClickException as error:
        raise InputError(f"{name}: {error.format_message()}\n`spanwise {name} --help` lists its settings.") from None


def _parameters(config: type[Config]) -> list[click.Parameter]:
    """Every value stays text: the config class converts and checks it, as it does those from YAML or Python."""
    parameters: list[click.Parameter] = []
    for key in config.arguments:
        many = config.takes_many(key)
        metavar = key.upper() + "..." * many
        parameters.append(click.Argument([key], required=False, nargs=-1 if many else 1, metavar=metavar))
    for key in config.options():
        field = config.model_fields[key]
        default = ",".join(map(str, field.default)) if isinstance(field.default, list) else field.default
        note = "Required." if field.is_required() else f"Default: {default}." if default or default == 0 else ""
        about = f"{field.description} {'' if 'Default' in str(field.description) else note}"
        metavar = _placeholder(field.annotation)
        if field.annotation is bool:
            parameters.append(click.Option([flag(key)], is_flag=True, help=field.description))
        elif VERBATIM in field.metadata:
            parameters.append(click.Option([flag(key), key], metavar="TEXT", help=about, multiple=True))
        elif metavar.endswith("..."):
            parameters.append(click.Option([flag(key)], metavar=metavar, help=about, multiple=True, callback=_joined))
        else:
            parameters.append(click.Option([flag(key)], metavar=metavar, help=about))
    return [
        *parameters,
        click.Option(["--config", "config_file"], metavar="FILE", help="Read settings from YAML. Flags win over it."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."),
    ]


def _joined(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> str:
    """A list option may also be given several times."""
    return ",".join(values)


def _placeholder(annotation: Any) -> str:
    inner = get_args(annotation)
    if get_origin(annotation) is Literal:
        return "|".join(inner)
    if inner:
        return _placeholder(inner[0]) + (",..." if get_origin(annotation) is list else "")
    return {int: "N", float: "X"}.get(annotation, "TEXT")
