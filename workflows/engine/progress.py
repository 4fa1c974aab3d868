"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_LINE_SECONDS = 30

log = logging.getLogger(__name__)


@contextmanager
def progress(stage: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield a function to call when more of `total` steps are done: one, or as many as it is given."""
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = TextColumn(stage), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(stage, total=total, completed=done)
    last_line = time.monotonic()

    def advance(steps: int = 1) -> None:
        nonlocal last_line
        bar.advance(task, steps)
        if not live and time.monotonic() - last_line > _LINE_SECONDS:
            log.info("%s: %d of %d", stage, bar.tasks[0].completed, total)
            last_line = time.monotonic()

    with bar if live else nullcontext():
        yield advance
