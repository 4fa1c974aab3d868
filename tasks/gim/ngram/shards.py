"""An index's shards, and putting questions to them: in this process, or on the machines that hold them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.texts import TextsSummary

Answer = TypeVar("Answer")

# Each open shard has four mappings, and Linux allows a process 65,530.
_OPEN_SHARDS = 12_000
_OPENED: dict[str, Shard] = {}


class Hosts(Protocol):
    def run(self, calls: Sequence[tuple[str, Callable[[], Any]]]) -> list[Any]:
        """Run each call on the machine that owns its key, and return the results in order."""


class Shards(list[Shard]):
    """Only `output`, `offset`, `size` and `documents` are read directly. All else is asked, for the sake of `hosts`."""

    def __init__(self, shards: Iterable[Shard], hosts: Hosts | None = None) -> None:
        super().__init__(shards)
        self.hosts = hosts

    def ask(self, question: Callable[..., Answer], each: Iterable[tuple[Any, ...]]) -> Iterator[Answer]:
        """Yield `question(shard, *arguments)` for each (shard's number, *arguments)."""
        if self.hosts is None:
            return (question(self[number], *arguments) for number, *arguments in each)
        requests = ((self[number], arguments) for number, *arguments in each)
        calls = [
            (shard.output.key, partial(_answer, shard.output, shard.offset, question, arguments))
            for shard, arguments in requests
        ]
        return iter(self.hosts.run(calls))

    def ask_all(self, question: Callable[..., Answer], *arguments: Any) -> Iterator[Answer]:
        """Yield `question(shard, *arguments)` for every shard in turn."""
        return self.ask(question, ((number, *arguments) for number in range(len(self))))


def _answer(
    output: Output[TextsSummary], offset: int, question: Callable[..., Answer], arguments: Sequence[Any]
) -> Answer:
    key = f"{output.folder}:{offset}"
    if (shard := _OPENED.get(key)) is None:
        if problem := output.integrity_error():
            raise SpanwiseError(f"an index is damaged: {problem}.\nRun the command that built it again.")
        if len(_OPENED) >= _OPEN_SHARDS:
            _OPENED.clear()
        shard = _OPENED[key] = Shard(output, offset)
    return question(shard, *arguments)
