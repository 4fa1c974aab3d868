"""A fit as rounds of calls, so that one piece of code runs in one process or over many workers.

A generator yields the calls of a round, which may run anywhere and side by side, and is sent their results in order.
Between rounds it holds only what is as large as the vectors: the calls read the states.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar, cast

Result = TypeVar("Result")

Rounds = Generator[Sequence[Callable[[], Any]], list[Any], Result]


def run_in_process(rounds: Rounds[Result]) -> Result:
    """Make every call in this process, and return what the generator returns."""
    try:
        calls = next(rounds)
        while True:
            calls = rounds.send([call() for call in calls])
    except StopIteration as end:
        return cast(Result, end.value)
