"""An action that a driver repeats beside its work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call `action` from a thread, after each pause of `seconds`, for the length of the block.

    The block's end waits for a call that is under way, which could otherwise write after the run's end record, or meet
    libraries that the exiting process has shut down.
    """
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name="spanwise-repeating", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
