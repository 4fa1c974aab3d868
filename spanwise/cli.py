"""The command line, generated from the config classes."""

import inspect
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource

from spanwise.commands import COMMANDS, Command
from spanwise.storage.errors import InputError, SpanwiseError, suggest
from spanwise.workflows.engine.config import VERBATIM, flag


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            ctx.fail(f"there is no command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        command = COMMANDS[cmd_name]
        fields, arguments = command.config.model_fields, command.config.arguments
        about = [
            inspect.cleandoc(command.config.__doc__ or ""),
            *(f"{a.upper()}: {fields[a].description}" for a in arguments),
        ]
        return click.Command(
            cmd_name, callback=partial(_run, command), params=_parameters(command), help="\n\n".join(about)
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="spanwise")
def cli() -> None:
    """Show which spans of text account for what a model does."""


def main() -> None:
    handler = logging.StreamHandler(_StandardError())
    handler.setFormatter(_Formatter())
    log = logging.getLogger("spanwise")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that cannot show every character.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(cli.main(prog_name="spanwise", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        log.error("interrupted. Run the same command again to go on from here.")
        sys.exit(1)
    except (SpanwiseError, OSError) as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _parameters(command: Command) -> list[click.Parameter]:
    """Every value stays text: the config class converts and checks it, as it does those from YAML or Python."""
    parameters: list[click.Parameter] = []
    for key in command.config.arguments:
        many = command.takes_many(key)
        parameters.append(
            click.Argument([key], required=False, nargs=-1 if many else 1, metavar=key.upper() + "..." * many)
        )
    for key in command.settings():
        field = command.config.model_fields[key]
        default = ",".join(map(str, field.default)) if isinstance(field.default, list) else field.default
        note = "Required." if field.is_required() else f"Default: {default}." if default or default == 0 else ""
        about = f"{field.description} {'' if 'Default' in str(field.description) else note}"
        if field.annotation is bool:
            parameters.append(click.Option([flag(key)], is_flag=True, help=field.description))
        else:
            metavar = _placeholder(field.annotation)
            repeatable: dict[str, Any] = {"multiple": metavar.endswith("...")}
            if VERBATIM in field.metadata:
                metavar = "TEXT"
            elif repeatable["multiple"]:
                repeatable["callback"] = _joined
            parameters.append(click.Option([flag(key)], metavar=metavar, help=about, **repeatable))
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


def _run(command: Command, config_file: str | None, as_json: bool, **values: Any) -> int:
    from spanwise.display import show

    source = click.get_current_context().get_parameter_source
    given = {key: value for key, value in values.items() if source(key) is ParameterSource.COMMANDLINE}
    with _only_our_output():
        result = command.run((_read_yaml(config_file) if config_file else {}) | given)
    show(command.name, result, as_json)
    return 0 if getattr(result, "ok", True) else 1


def _read_yaml(file: str) -> dict[str, Any]:
    import yaml

    try:
        # With every scalar as text, `name: 2024` and `name: no` mean what they would as flags.
        values = yaml.load(Path(file).read_bytes(), yaml.BaseLoader) or {}
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as YAML: {error}\nFix it, or give the settings as flags.") from None
    if not isinstance(values, dict):
        raise InputError(f"{file} does not map settings to values.\nWrite one `setting: value` a line.")
    return {key.replace("-", "_"): value for key, value in values.items() if value not in ("", "null", "~")}


@contextmanager
def _only_our_output() -> Iterator[None]:
    """Send whatever libraries and their processes print to standard error, so that `--json` stays one value."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class _StandardError:
    """Whatever `sys.stderr` is at the time: a progress bar replaces it, to print above itself."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from spanwise.display.text import printable

        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + "\n".join(map(printable, record.getMessage().split("\n")))
