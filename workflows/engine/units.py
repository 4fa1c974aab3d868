"""Units: the pieces of work whose outputs are stored under their keys, and reused."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, Generic, TypeVar, get_type_hints

from spanwise.storage.errors import InputError
from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import Attempt, Output, UnitStore
from spanwise.storage.workspace.layout import Workspace

Summary = TypeVar("Summary", covariant=True)


@dataclass(frozen=True)
class Unit(Generic[Summary]):
    """`work` writes files to an attempt, and returns a summary: a small dataclass, or None.

    key: must hash everything that can change either.
    seconds: about how long it takes on one CPU. State it only if it is safe in threads: small work then needs no Ray.
    """

    key: UnitKey
    work: Callable[[Attempt], Summary]
    seconds: float = math.inf

    @property
    def summary_type(self) -> Any:
        """What a stored summary is read as: the return type of `work`, or else a dictionary."""
        function = self.work
        while isinstance(function, partial):
            function = function.func
        return _return_type(getattr(function, "__func__", function))


def find_stored(units: Sequence[Unit[Any]], store: UnitStore) -> tuple[dict[UnitKey, Output], list[Unit[Any]]]:
    """Return the usable outputs that the store has of `units`, by key; and the other units, each key once."""
    distinct = {unit.key: unit for unit in units}
    outputs = {output.key: output for output in store.root.map(store.valid_output, distinct) if output}
    return outputs, [unit for key, unit in distinct.items() if key not in outputs]


def require_visible(workspace: Workspace) -> None:
    """Refuse to work on a node that does not have the workspace."""
    if not workspace.results.is_folder():
        raise InputError(
            f"a worker cannot see the workspace {workspace.root}.\n"
            "Use a --workspace that every node has: a shared folder, or s3://."
        )


def run_unit(unit: Unit[Any], store: UnitStore, workspace: Workspace) -> Output:
    """Do a unit's work on a worker, and return its committed output."""
    require_visible(workspace)
    earlier = store.committed(unit.key)
    if earlier and not earlier.integrity_error():  # Another job has done it, or a worker that was lost at the end.
        return earlier
    attempt = store.attempt(unit.key)
    try:
        summary = unit.work(attempt)
    except BaseException:
        attempt.folder.remove()
        raise
    output = attempt.commit(summary)
    if earlier:
        earlier.folder.remove()
    return output


@lru_cache(maxsize=256)
def _return_type(function: Callable[..., object]) -> Any:
    # Alone, since the types of the parameters may be imported only for type checkers.
    returned = SimpleNamespace(__annotations__={"return": function.__annotations__.get("return", dict)})
    return get_type_hints(returned, function.__globals__)["return"]
