"""Copying small local inputs into the workspace, where every node can read them.

A copy lies at `inputs/<machine>/<the original's whole path>`. So readers find the same folder names and neighbours as
they would here, and a command that is submitted again has the same settings.
"""

import getpass
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.artifacts import as_name
from spanwise.storage.workspace.layout import MARKER_FILE, Workspace


@dataclass
class Shipment:
    """Decides where a cluster will find each path. Nothing is copied until `send`."""

    workspace: Workspace
    room: float  # In bytes.
    shared: list[str] = field(default_factory=list)  # Local paths that are not copied, which the nodes must have too.
    _patterns: list[str] = field(default_factory=list)
    _files: set[Location] = field(default_factory=set)

    def place(self, path: str, is_data: bool) -> str:
        """Return `path` as the cluster should have it. What is no local file, such as a hub name, is unchanged."""
        if "://" in path and not path.startswith("file://"):
            return path
        whole = Location.parse(path)
        base = next(each for each in (Path(whole.path), *Path(whole.path).parents) if each.exists())
        if not is_data:
            self.shared += [whole.uri] * (base == Path(whole.path))
            return whole.uri if base == Path(whole.path) else path
        pattern = any_subject(path)
        try:
            named = [file.location for file in find_files([pattern], self.workspace.root)]
        except InputError:
            if Path(path).is_absolute():  # It may be on the cluster alone.
                return path
            raise
        files = {*named, *_companions(base)} - self._files
        size = sum(file.size() for file in files)
        if size > self.room or whole.uri.startswith(f"{self.workspace.root}/"):
            self.shared.append(str(base))
            return whole.uri
        self.room -= size
        self._files |= files
        self._patterns.append(self._copy_of(Location.parse(pattern)).uri)
        return self._copy_of(whole).uri

    def send(self) -> int:
        """Bring the copies up to date, and return how many were written. An unchanged one keeps its fingerprint."""
        copies = {self._copy_of(file): file for file in self._files}
        written = 0
        for pattern in self._patterns:
            with suppress(InputError):  # Nothing is there yet.
                for stale in {file.location for file in find_files([pattern])} - copies.keys():
                    stale.remove()
        for copy, file in copies.items():
            if not (copy.is_file() and copy.size() == file.size() and copy.checksum() == file.checksum()):
                file.copy_to(copy)
                written += 1
        if written:
            (self._folder / MARKER_FILE).write_bytes(b"")
        return written

    @property
    def _folder(self) -> Location:
        return self.workspace.inputs / as_name(f"{getpass.getuser()}-{socket.gethostname()}")

    def _copy_of(self, file: Location) -> Location:
        return self._folder / file.path.lstrip("/")


def any_subject(path: str) -> str:
    """Turn a path with a place for each subject into a glob."""
    return path.replace("{subject}", "*")


def _companions(path: Path) -> Iterator[Location]:
    """Yield what readers look for near a path: names for labels, a table beside an atlas, and BIDS sidecars above."""
    near = [path.with_name("labels.txt"), path.with_name(f"{path.name.partition('.')[0]}.tsv")] if path.name else []
    sidecars = [file for folder in path.parents[:3] for file in folder.glob("*_bold.json")]
    return (Location(str(file)) for file in (*near, *sidecars) if file.is_file())
