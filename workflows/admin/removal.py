"""`usage` and `remove`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.results.history import settle_if_writable
from spanwise.storage.results.tables import RUN_RECORDS
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.admin.inventory import Holding, holdings
from spanwise.workflows.managing import RemoveConfig, UsageConfig

_KEPT = ("current", "in use", "damaged")


@dataclass(frozen=True)
class Removal:
    items: pa.Table
    freed_bytes: int | None  # None in a dry run.


def usage(config: UsageConfig) -> pa.Table:
    return _table(list(holdings(_opened(config.workspace))))


def remove(config: RemoveConfig) -> Removal:
    workspace = _opened(config.workspace)
    held = list(holdings(workspace))
    running = [each for each in held if each.note.startswith("running:")]
    if config.older_than is None:
        chosen = list({each.item: each for item in config.items for each in _named(item, held)}.values())
    else:
        limit = datetime.now(UTC).replace(tzinfo=None) - timedelta(days=min(config.older_than, 1e5))
        chosen = [each for each in held if each.modified < limit and each.note not in _KEPT and each not in running]
    if config.dry_run:
        return Removal(_table(chosen), None)
    if running and any(each in running or not each.item.startswith("runs/") for each in chosen):
        raise InputError(f"{running[0].item} is running, and may be using what would go.\nWait for it, or stop it.")
    before = _size(workspace)
    for each in sorted(chosen, key=lambda each: each.note == "current"):
        each.remove()
    settle_if_writable(workspace)
    return Removal(_table(chosen), max(0, before - _size(workspace)))


def _opened(where: str | None) -> Workspace:
    workspace = Workspace.at(where).require()
    if not (workspace.results / RUN_RECORDS.name).is_folder():
        raise InputError(f"nothing has run in {workspace.root}.\nPass a workspace as --workspace.")
    return workspace


def _named(item: str, held: Sequence[Holding]) -> list[Holding]:
    """A name stands for all its versions, and an index's also for its fuzzy index, which is useless without it."""
    item = item.rstrip("/")
    names = {item, f"runs/{item}"} | ({f"fuzzy/{item.removeprefix('index/')}"} if item.startswith("index/") else set())
    found = [each for each in held if names & {each.item, each.item.partition("@")[0]}]
    if not found:
        known = {name for each in held for name in (each.item, each.item.partition("@")[0])}
        raise InputError(f"the workspace has no {item!r}.\n{suggest(item, known, 'See `spanwise usage`.')}")
    whole = item.partition("@")[0]
    if "@" in item and found[0].note == "current" and sum(each.item.startswith(f"{whole}@") for each in held) > 1:
        raise InputError(f"{item} is the current version, and there are others.\nRemove {whole} to remove them all.")
    return found


def _size(workspace: Workspace) -> int:
    return sum(entry.size for entry in workspace.root.files_below())


def _table(held: Sequence[Holding]) -> pa.Table:
    types = {"item": pa.string(), "bytes": pa.int64(), "modified": pa.timestamp("us"), "note": pa.string()}
    return pa.table({name: [getattr(each, name) for each in held] for name in types}, pa.schema(types))
