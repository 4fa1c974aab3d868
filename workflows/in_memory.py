"""Texts and tables that a Python function is given in place of paths. They are stored in the workspace's `inputs/`."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.memory import tables_and_paths, write_parquet
from spanwise.storage.workspace.artifacts import as_name
from spanwise.storage.workspace.layout import MARKER_FILE, Workspace
from spanwise.workflows.config import Config


@contextmanager
def as_paths(config: type[Config], values: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield `values` with the path of a Parquet file in place of each table or list of texts."""
    given = {key: tables_and_paths(value, key) for key, value in values.items() if config.takes_data(key)}
    given = {key: items for key, items in given.items() if items}
    if not given:
        with _advice_on_texts([value for key, value in values.items() if config.takes_data(key)]):
            yield values
        return
    checked = config.parse({**values, **{key: [key] for key in given}})  # A mistake elsewhere then writes nothing.
    workspace = Workspace.at(checked.workspace)
    dry_run = getattr(checked, "dry_run", False)
    with tempfile.TemporaryDirectory() as drafts:
        paths = {
            key: [item if name is None else _store(item, name, workspace, drafts, dry_run) for name, item in items]
            for key, items in given.items()
        }
        yield {**values, **paths}


def _store(table: Any, name: str, workspace: Workspace, drafts: str, dry_run: bool) -> str:
    """Its content decides its path, so a rerun finds the same file, and with it all that was computed from that."""
    draft = Location.parse(tempfile.mkdtemp(dir=drafts)) / f"{as_name(name)}.parquet"
    write_parquet(table, name, Path(draft.path))
    folder = workspace.inputs / f"memory-{draft.checksum()[:16]}"
    stored = folder / draft.name
    if stored.size() != draft.size():
        if dry_run:
            return draft.uri
        (folder / MARKER_FILE).write_bytes(b"")
        draft.copy_to(stored)
        draft.remove()
    return stored.uri


@contextmanager
def _advice_on_texts(values: list[Any]) -> Iterator[None]:
    """Strings that were taken for paths, and are none, may have been meant as texts."""
    try:
        yield
    except InputError as error:
        strings = (string for value in values if isinstance(value, list | tuple) for string in value)
        missing = ("{} does not exist", "no file matches {}")
        if any(str(error).startswith(form.format(string)) for string in strings for form in missing):
            raise InputError(f'{error} If the strings are texts and not paths, pass {{"text": strings}}.') from None
        raise
