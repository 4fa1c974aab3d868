"""What a command or a workflow declares. All that serves commands reads these, and nothing else lists them."""

import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import Any

from spanwise.storage.results.tables import Table
from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.config import Config


@dataclass(frozen=True)
class Pairing:
    """How two runs are compared item by item: by the mean of `value`, which is SQL over a row of `table`.

    items: the columns that name an item. Several rows of one item, such as its seeds, are averaged.
    groups: the columns that get a mean each. Those in `settings` do so only where a run has several values.
    block: SQL for the items that are resampled together, since they are alike. Default: each by itself.
    """

    measure: str
    table: Table
    value: str
    items: Sequence[str]
    groups: Sequence[str] = ()
    settings: Collection[str] = ()
    block: str = ""


@dataclass(frozen=True)
class Command:
    """A command, and the Python function of the same name.

    Its functions are named as `module:function` within its package, and are imported only to be called.

    run: takes the config, and returns the result.
    view: takes a Rich console and the result, and shows that to a person.
    tables: those that it adds rows to. `headline` is the first in its report.
    subject: what its report is headed, such as `GIM drafting`.
    findings: takes a `StoredRun`, and returns the `Finding`s that its report and the terminal open with.
    figures: the starts of the names of the figures that its report may lead with, in order.
    evidence: takes a `StoredRun`, and returns the `Evidence` that its report shows.
    pairings: how `report A B` compares two of its runs.
    local: whether it makes sense only on the user's own machine, so that `submit` refuses it.
    """

    name: str
    config: type[Config]
    _: KW_ONLY
    run: str
    view: str | None = None
    tables: Sequence[Table] = ()
    headline: Table | None = None
    subject: str = ""
    findings: str | None = None
    figures: Sequence[str] = ()
    evidence: str | None = None
    pairings: Sequence[Pairing] = ()
    local: bool = False
    package: str = ""  # The registry fills it in.

    def load(self, function: str) -> Any:
        """Return the function that `module:function` names."""
        return pkgutil.resolve_name(f"{self.package}.{function}")


@dataclass(frozen=True)
class Reference:
    """The artifact that a step's settings name.

    settings: those that identify it. `default` stands for one that is left out.
    when: takes the step's settings as they are written, and says whether the reference applies.
    """

    kind: ArtifactKind
    settings: Sequence[str] = ("name",)
    default: str | None = None
    when: Callable[[Mapping[str, Any]], bool] = lambda _: True


@dataclass(frozen=True, kw_only=True)
class Workflow(Command):
    """A command that is recorded as a run, and can be a step of a study.

    run: takes a `Job` and the config, and returns the run's summary as a dataclass.
    artifacts: the kinds that it stores.
    needs, makes: a step waits for each other step that makes something that it needs.
    """

    artifacts: Sequence[ArtifactKind] = ()
    needs: Sequence[Reference] = ()
    makes: Sequence[Reference] = ()


def tables_in(module: ModuleType) -> list[Table]:
    """Return the tables of a module, in the order in which it declares them."""
    return [value for value in vars(module).values() if isinstance(value, Table)]
