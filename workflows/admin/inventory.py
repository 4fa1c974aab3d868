"""What a workspace holds, item by item, and removing items."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from spanwise.storage.filesystem.location import Entry, Location
from spanwise.storage.results import tracking
from spanwise.storage.results.history import read_runs
from spanwise.storage.results.records import driver_is_gone
from spanwise.storage.workspace.artifacts import Artifacts, Manifest, is_name
from spanwise.storage.workspace.commits import UnitStore
from spanwise.storage.workspace.layout import MARKER_FILE, Workspace
from spanwise.tasks.rows import grouped_by
from spanwise.workflows.registry import artifact_kinds, results_in

_KEY = re.compile(r"[0-9a-f]{16,}(-[0-9a-f]+)?")  # The key of stored activations ends with their layers.


@dataclass(frozen=True)
class StoredItem:
    item: str
    bytes: int  # The versions of an artifact may share parts, which each of them counts.
    modified: datetime
    note: str
    remove: Callable[[], None] = field(repr=False, compare=False)


def stored_items(workspace: Workspace) -> Iterator[StoredItem]:
    """Yield what can be removed. Only what Spanwise wrote is listed: a user may keep files in the same folder."""
    kinds = [workspace.artifacts(kind) for kind in artifact_kinds()]
    used = [each for of_kind in kinds for name in of_kind.names() for each in _in_use(workspace, of_kind, name)]
    pins = " ".join(str(manifest.details) for manifest in used)
    for artifacts in kinds:
        for entry in artifacts.root.entries():
            if is_name(entry.location.name) and (entry.location / "parts").is_folder():
                yield from _versions(workspace, artifacts, entry.location, pins)

    files = grouped_by(workspace.results.files_below(), lambda entry: entry.location.name.partition(".")[0])
    for run in read_runs(results_in(workspace)):
        folders = [workspace.figures(run.run_id), workspace.maps(run.run_id), workspace.scratch(run.run_id)]
        entries = [*files.get(run.run_id, []), *(entry for folder in folders for entry in folder.files_below())]
        # On a full disk, the end of a run cannot be recorded.
        status = "interrupted" if run.status == "running" and driver_is_gone(run.environment) else run.status
        remove = partial(_remove_run, workspace, run.run_id, folders, files.get(run.run_id, []))
        yield _item(f"runs/{run.run_id}", entries, f"{status}: {run.workflow} {run.name}", remove)

    reusable = {f"units/{stage}": "reused by a rerun" for stage in workspace.stages()}
    for item, note in (reusable | {"checkpoints": "unfinished trainings"}).items():
        units = [entry.location for entry in (workspace.root / item).entries() if _KEY.fullmatch(entry.location.name)]
        if entries := [entry for unit in units for entry in unit.files_below()]:
            yield _item(item, entries, note, partial(_remove_units, UnitStore(workspace.root / item), units))
    for folder in (entry.location for entry in workspace.inputs.entries()):
        if (folder / MARKER_FILE).is_file():
            yield _item(f"inputs/{folder.name}", folder.files_below(), "copies of inputs", folder.remove)


def _in_use(workspace: Workspace, artifacts: Artifacts, name: str) -> list[Manifest]:
    """Return the current version, and each that extends the current version of another artifact."""
    current = artifacts.current_version(name)
    base = artifacts.kind.extends
    bases = workspace.artifacts(base) if base else None
    extended = bases.open(name).content_version if bases and bases.current_version(name) else None
    return [
        each
        for each in artifacts.versions(name)
        if each.version == current or (base and each.details[f"{base.name}_version"] == extended)
    ]


def _versions(workspace: Workspace, artifacts: Artifacts, folder: Location, pins: str) -> Iterator[StoredItem]:
    name = folder.name
    item = f"{artifacts.kind.name}/{folder.name}"
    if (current := artifacts.current_version(name)) is None:
        note = "damaged" if (folder / "versions").entries() else "unfinished"
        yield _item(item, folder.files_below(), note, folder.remove)
        return
    used = {manifest.version for manifest in _in_use(workspace, artifacts, name)}
    for manifest in artifacts.versions(name):
        version = manifest.version
        note = "current" if version == current else "in use" if version in used or version in pins else "older"
        remove = partial(artifacts.remove, name, None if version == current else version)
        modified = _time((folder / f"versions/{version}.json").files_below())
        yield StoredItem(f"{item}@{version}", manifest.size_in_bytes, modified, note, remove)


def _remove_units(store: UnitStore, units: Sequence[Location]) -> None:
    for unit in units:
        store.remove(unit.name)


def _item(item: str, files: Sequence[Entry], note: str, remove: Callable[[], None]) -> StoredItem:
    return StoredItem(item, sum(entry.size for entry in files), _time(files), note, remove)


def _time(files: Sequence[Entry]) -> datetime:
    # A run's note of its id in MLflow is written again whenever that store is rebuilt.
    times = [entry.modified for entry in files if entry.modified and ".mlflow." not in entry.location.name]
    return max(times, default=datetime.now(UTC)).astimezone(UTC).replace(tzinfo=None)


def _remove_run(workspace: Workspace, run_id: str, folders: Sequence[Location], files: Sequence[Entry]) -> None:
    """The record of its end goes first, which hides its rows from queries.

    That of its start goes last, so that a removal that is cut short can be asked for again.
    """
    tracking.try_to_forget(workspace, run_id)
    for folder in folders:
        folder.remove()
    for entry in sorted(files, key=lambda each: (".end." not in each.location.name, ".start." in each.location.name)):
        entry.location.remove()
