"""The program `spanwise`: its logging, its signals and its exit codes."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import click

from spanwise.storage.errors import InputError, SpanwiseError, is_full_disk
from spanwise.storage.filesystem.credentials import redacted
from spanwise.workflows.command_line import click_command, invocation
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.registry import all_commands


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(all_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        command = click_command(cmd_name)
        command.callback = _run
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="spanwise")
def cli() -> None:
    """Show which spans of text, or patches of an image, account for what a model or a brain does."""


def main() -> None:
    """Run the command on the command line, and exit with 0, with 2 for a mistake in the input, or else with 1."""
    # A short command is mostly imports, which leave little garbage, and looking for it takes a fifth of their time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("spanwise")
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.formatwarning = lambda message, *_, **__: f"warning: {_printable_lines(str(message))}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that cannot show every character.
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    sys.excepthook = lambda *error: sys.stderr.write(redacted("".join(traceback.format_exception(*error))))
    try:
        sys.exit(cli.main(prog_name="spanwise", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        log.error("interrupted. Run the same command again to go on from here.")
        sys.exit(1)
    except (SpanwiseError, OSError) as error:
        log.error("%s%s", error, _remedy(error))
        sys.exit(2 if isinstance(error, InputError) else 1)


def _run(**_: Any) -> int:
    from spanwise.output import show

    given = invocation(click.get_current_context())
    with _only_our_output():
        result = run_command(given.command, given.values)
    show(given.command, result, given.as_json)
    return int(getattr(result, "exit_code", not getattr(result, "ok", True)))


def _remedy(error: Exception) -> str:
    if is_full_disk(error):
        return "\nFree some space (`spanwise usage` shows what takes it), and run again: finished units are kept."
    if isinstance(error, OSError) and "NETWORK_CONNECTION" in str(error):
        return "\nWhen the storage is back, run again: finished units are kept."
    return ""


def _interrupt(*_: Any) -> None:
    """A study's step may be signalled along with its parent, which then signals it again, while it closes its run."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # Under SIG_IGN, Python reports one that has already arrived.
    raise KeyboardInterrupt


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


class _Handler(logging.StreamHandler[TextIO]):
    """Writes to whatever `sys.stderr` is at the time: a progress bar replaces it, to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + _printable_lines(record.getMessage())


_HANDLER = _Handler()  # Only one, which a logger adds only once however often `main` is called.


def _printable_lines(text: str) -> str:
    from spanwise.workflows.display import printable

    return "\n".join(map(printable, redacted(text).split("\n")))
