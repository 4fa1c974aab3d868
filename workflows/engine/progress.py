"""Progress on standard error: a bar on a terminal or in a notebook, and an occasional line in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_LINE_SECONDS = 30
_NOTEBOOK_SECONDS = 0.2

log = logging.getLogger(__name__)


@contextmanager
def progress(stage: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield a function to call when more of `total` steps are done: one, or as many as it is given."""
    console = Console(stderr=True)
    columns = TextColumn(stage), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(stage, total=total, completed=done)

    def advancing(show: Callable[[], object], seconds: float) -> Callable[..., None]:
        shown = time.monotonic()

        def advance(steps: int = 1) -> None:
            nonlocal shown
            bar.advance(task, steps)
            if time.monotonic() - shown > seconds:
                show()
                shown = time.monotonic()

        return advance

    if console.is_jupyter:  # Rich's own live display needs ipywidgets there.
        from IPython.display import display

        output = display(bar, display_id=True)
        try:
            yield advancing(lambda: output.update(bar), _NOTEBOOK_SECONDS)
        finally:
            output.update({"text/plain": ""}, raw=True)
    elif console.is_terminal:
        with bar:
            yield lambda steps=1: bar.advance(task, steps)
    else:
        yield advancing(lambda: log.info("%s: %d of %d", stage, bar.tasks[0].completed, total), _LINE_SECONDS)
