"""`usage` and `remove`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.results.history import recover_if_writable
from spanwise.storage.results.tables import RUN_RECORDS
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.admin.config import RemoveConfig, UsageConfig
from spanwise.workflows.admin.inventory import StoredItem, stored_items
from spanwise.workflows.registry import artifact_kinds, results_in

_KEPT = ("current", "in use", "damaged")


@dataclass(frozen=True)
class Removal:
    items: pa.Table
    freed_bytes: int | None  # None in a dry run.


def usage(config: UsageConfig) -> pa.Table:
    """Return a row for each stored item: its name, its size in bytes, when it last changed, and a note."""
    return _table(list(stored_items(_opened(config.workspace))))


def remove(config: RemoveConfig) -> Removal:
    """Remove the items that the config names, and return them with the bytes that were freed."""
    now = datetime.now(UTC).replace(tzinfo=None)
    workspace = _opened(config.workspace)
    stored = list(stored_items(workspace))
    running = [each for each in stored if each.note.startswith("running:")]
    if config.older_than is None:
        chosen = list({each.item: each for item in config.items for each in _named(item, stored)}.values())
    else:
        limit = now - timedelta(days=min(config.older_than, 1e5))
        chosen = [each for each in stored if each.modified < limit and each.note not in _KEPT and each not in running]
    if config.dry_run:
        return Removal(_table(chosen), None)
    if running and any(each in running or not each.item.startswith("runs/") for each in chosen):
        raise InputError(f"{running[0].item} is running, and may be using what would go.\nWait for it, or stop it.")
    before = _size(workspace)
    for each in sorted(chosen, key=lambda each: each.note == "current"):
        each.remove()
    recover_if_writable(results_in(workspace))
    return Removal(_table(chosen), max(0, before - _size(workspace)))


def _opened(where: str | None) -> Workspace:
    workspace = Workspace.at(where).require()
    if not (workspace.results / RUN_RECORDS.name).is_folder():
        raise InputError(f"nothing has run in {workspace.root}.\nPass a workspace as --workspace.")
    return workspace


def _named(item: str, stored: Sequence[StoredItem]) -> list[StoredItem]:
    """A name stands for all its versions, and for the artifacts that extend it."""
    item = item.rstrip("/")
    base, _, name = item.partition("/")
    extensions = [f"{kind.name}/{name}" for kind in artifact_kinds() if kind.extends and kind.extends.name == base]
    names = {item, f"runs/{item}", *extensions}
    matches = [each for each in stored if names & {each.item, each.item.partition("@")[0]}]
    if not matches:
        known = {name for each in stored for name in (each.item, each.item.partition("@")[0])}
        raise InputError(f"the workspace has no {item!r}.\n{suggest(item, known, 'See `spanwise usage`.')}")
    whole = item.partition("@")[0]
    if "@" in item and matches[0].note == "current" and sum(each.item.startswith(f"{whole}@") for each in stored) > 1:
        raise InputError(f"{item} is the current version, and there are others.\nRemove {whole} to remove them all.")
    return matches


def _size(workspace: Workspace) -> int:
    return sum(entry.size for entry in workspace.root.files_below())


def _table(stored: Sequence[StoredItem]) -> pa.Table:
    types = {"item": pa.string(), "bytes": pa.int64(), "modified": pa.timestamp("us"), "note": pa.string()}
    return pa.table({name: [getattr(each, name) for each in stored] for name in types}, pa.schema(types))
