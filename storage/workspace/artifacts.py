"""Named artifacts. A version is immutable, and the name is switched to it last.

artifacts/<kind>/<name>/versions/<version>.json    every version's manifest
artifacts/<kind>/<name>/manifest.json              a copy of the current one
artifacts/<kind>/<name>/parts/                     the unit outputs that the versions share
artifacts/<kind>/<name>/tokenizers/                and their tokenizers
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

from spanwise.storage.errors import InputError, SpanwiseError, require_readable, suggest
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.workspace.commits import Output, UnitStore

_NAME = re.compile(r"\w[\w.-]{0,59}")
_VERSION_FILE = re.compile(r"[0-9a-f]{12}\.json")
_MANIFEST = "manifest.json"


def is_name(text: str) -> bool:
    """Return whether `text` is safe as a folder's name everywhere."""
    return bool(_NAME.fullmatch(text))


def check_name(name: str) -> str:
    """Return `name` if it is safe as a folder's name everywhere."""
    if not is_name(name):
        raise InputError(
            f"{name!r} cannot be a name.\n"
            "Use up to 60 letters, digits, underscores, dots and hyphens, and start with one of the first three."
        )
    return name


def as_name(text: str) -> str:
    """Return `text` if it can be a name, and otherwise a name like it that no other text gets."""
    return text if is_name(text) else f"{re.sub(r'[^A-Za-z0-9]+', '_', text)[:50]}-{content_key(text)[:6]}"


def version_of(parts: Sequence[Output | str]) -> str:
    """Return the version that these parts, or their keys, make. Equal parts give equal versions."""
    return content_key(parts)[:12]


@dataclass(frozen=True)
class ArtifactKind:
    """A kind of artifact, with the newest version of its format.

    extends: the kind that it adds to. It is then named as that artifact is, and is useless without it.
    Its details give that artifact's `content_version`, as in `index_version`.
    """

    name: str
    format_version: int = 1
    extends: "ArtifactKind | None" = None


@dataclass(frozen=True)
class Manifest:
    """One version of an artifact."""

    kind: str
    name: str
    version: str
    parts: Sequence[Output]
    details: dict[str, Any]

    @property
    def reference(self) -> str:
        """The text that names exactly this version."""
        return f"{self.name}@{self.version}"

    @property
    def content_version(self) -> str:
        """The version that it would have if none of its parts were merged."""
        return str(self.details.get("content_version", self.version))

    @property
    def size_in_bytes(self) -> int:
        """The size of all its parts' files."""
        return sum(file["size"] for part in self.parts for file in part.files.values())

    def require_valid(self) -> Self:
        """Return this version, or refuse it if a file is missing, of another size, or marked as damaged."""
        for problem in filter(None, self.parts[0].folder.map(Output.integrity_error, self.parts)):
            raise DamagedError(self.kind, self.name, problem)
        return self


@dataclass(frozen=True)
class Artifacts:
    """The artifacts of one kind in a workspace."""

    kind: ArtifactKind
    root: Location

    def parts(self, name: str) -> UnitStore:
        """Return the store of the parts that an artifact's versions share."""
        return UnitStore(self.root / check_name(name) / "parts")

    def tokenizers(self, name: str) -> Location:
        """Return the folder of an artifact's tokenizers."""
        return self.root / check_name(name) / "tokenizers"

    def names(self) -> list[str]:
        """Return the names that point to a version."""
        folders = [entry.location for entry in self.root.entries() if entry.is_folder and is_name(entry.location.name)]
        published = self.root.map(Location.is_file, [folder / _MANIFEST for folder in folders])
        return [folder.name for folder in compress(folders, published)]

    def publish(self, name: str, parts: Sequence[Output], details: dict[str, Any]) -> Manifest:
        """Record a version made of `parts`, then point the name to it, and return it."""
        version = version_of(parts)
        content = {
            "format_version": self.kind.format_version,
            "kind": self.kind.name,
            "version": version,
            "details": details,
            "parts": [part.record() for part in parts],
        }
        (self.root / name / "versions" / f"{version}.json").write_json(content)
        (self.root / name / _MANIFEST).write_json(content)
        self._mend_versions(name, {part.key: part.record() for part in parts})
        return Manifest(self.kind.name, name, version, parts, details)

    def open(self, reference: str) -> Manifest:
        """Read `name`'s current version, or `name@version`."""
        name, _, version = reference.partition("@")
        folder = self.root / check_name(name)
        file = folder / "versions" / f"{check_name(version)}.json" if version else folder / _MANIFEST
        if not file.is_file():
            raise self._not_found(reference, folder)
        try:
            content = file.read_json()
            require_readable(self.kind.name, content["format_version"], self.kind.format_version, file)
            parts = [self.parts(name).output(record) for record in content["parts"]]
            return Manifest(self.kind.name, name, content["version"], parts, content["details"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(self.kind.name, name, f"{file} is not a whole manifest ({error})") from None

    def versions(self, name: str) -> list[Manifest]:
        """Return the versions of `name` whose manifests can be read."""
        manifests = []
        for reference in self._references(name):
            with suppress(DamagedError):
                manifests.append(self.open(reference))
        return manifests

    def current_version(self, name: str) -> str | None:
        """Return None for a name that was never published, or whose manifest is damaged."""
        with suppress(DamagedError):
            return self.open(name).version if (self.root / name / _MANIFEST).is_file() else None
        return None

    def remove(self, name: str, version: str | None = None) -> None:
        """Remove a version with the parts that no other has; or else every version. The manifest goes first."""
        if version is None:
            (self.root / check_name(name) / _MANIFEST).remove()
            (self.root / name).remove()
            return
        parts = {part.key for part in self.open(f"{name}@{version}").parts}
        (self.root / name / "versions" / f"{version}.json").remove()
        for key in parts - {part.key for other in [self.open(name), *self.versions(name)] for part in other.parts}:
            self.parts(name).remove(key)

    def _mend_versions(self, name: str, records: dict[str, dict[str, Any]]) -> None:
        """Point the other versions that share a rebuilt part to its new files."""
        for reference in self._references(name):
            file = self.root / name / "versions" / f"{reference.partition('@')[2]}.json"
            with suppress(ValueError, KeyError, TypeError):
                content = file.read_json()
                mended = [records.get(record["key"], record) for record in content["parts"]]
                if mended != content["parts"] and content["format_version"] == self.kind.format_version:
                    file.write_json(content | {"parts": mended})

    def _references(self, name: str) -> list[str]:
        files = (entry.location.name for entry in (self.root / name / "versions").entries())
        return [f"{name}@{file.removesuffix('.json')}" for file in files if _VERSION_FILE.fullmatch(file)]

    def _not_found(self, reference: str, folder: Location) -> InputError:
        known = self.names()
        if folder.name in known:
            known = self._references(folder.name)
        remedy = suggest(reference, known) if known else "Build it first, or pass the --workspace that holds it."
        return InputError(f"there is no {self.kind.name} {reference!r} in {self.root.parent.parent}.\n{remedy}")


class DamagedError(SpanwiseError):
    """An artifact's files are not what its manifest says."""

    def __init__(self, kind: str, name: str, problem: str) -> None:
        super().__init__(kind, name, problem)

    def __str__(self) -> str:
        kind, name, problem = self.args
        return (
            f"the {kind} {name!r} is damaged: {problem}.\n"
            "Run the command that built it again: only the damaged part is rebuilt."
        )
