"""From the paths, folders and globs that a user typed to a list of named files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.location import Entry, Location

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".pq")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, *PARQUET_SUFFIXES)

_COMPRESSION = re.compile(r"(?<=.)\.(gz|gzip|zst|zstd|bz2)$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
_SYSTEM_FILES = re.compile(r"\..*|__pycache__|__MACOSX|_SUCCESS|_metadata|_common_metadata|Thumbs\.db|desktop\.ini")
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|dataset_infos?)(\.\w+)?", re.IGNORECASE)
_LONGEST_NAME = 255
_LONGEST_PATH = 4000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputFile:
    """A user's file. Neither `name` nor `dataset` changes when the file is compressed, or moves with its folder."""

    location: Location
    name: str
    dataset: str
    size: int
    fingerprint: str

    @property
    def version(self) -> tuple[str, str]:
        """Changes when the file moves or is written to."""
        return self.location.uri, self.fingerprint

    @property
    def suffix(self) -> str:
        """Its extension in lower case, under any compression: `.jsonl` for `a.JSONL.gz`."""
        return _suffix(self.location)

    def require_unchanged(self) -> None:
        """Refuse a file that has been written to since it was listed."""
        if self.location.fingerprint() != self.fingerprint:
            raise InputError(
                f"{self.location} changed while it was being read, or differs between nodes.\n"
                "Run the command again once nothing writes to it."
            )


@dataclass(frozen=True)
class _Listed:
    entry: Entry
    root: Location  # The file's name is its path below this.
    folder: Location | None = None  # The folder argument that brought it in.


@dataclass(frozen=True)
class _Walk:
    workspace: Location | None
    unreadable: list[Location] = field(default_factory=list)

    def files(self, folder: Location, pattern: list[str], above: set[str]) -> Iterator[Entry]:
        """Yield the files below `folder` that match `pattern`, which is a glob split at its slashes."""
        real = folder.resolved().uri
        if real in above or not folder.is_folder():  # The first is a link that leads back up.
            return
        step, *rest = pattern
        if step == "**" and rest:
            yield from self.files(folder, rest, above)
        entries = {entry.location.name: entry for entry in folder.entries()}
        for name in sorted(folder.names()) if folder.is_local else entries:
            is_hidden = _SYSTEM_FILES.fullmatch(name) and step[0] in "*?"
            if is_hidden or folder / name == self.workspace or not fnmatchcase(name, step):
                continue
            if name.encode(errors="replace").decode() != name:
                raise InputError(f"the name of {os.fsencode((folder / name).uri)!r:.300} is not UTF-8.\nRename it.")
            if name not in entries:
                self.unreadable.extend([] if rest else [folder / name])
            elif entries[name].is_folder:
                yield from self.files(folder / name, pattern if step == "**" else rest or ["**"], above | {real})
            elif not rest:
                yield entries[name]


def find_files(
    arguments: Sequence[str], workspace: Location | None = None, warn: Callable[[str], None] = log.warning
) -> list[InputFile]:
    """Expand `arguments` in order. Each file comes once, and nothing inside `workspace` comes at all."""
    by_uri: dict[str, _Listed] = {}
    walk = _Walk(workspace)
    for argument in arguments:
        for file in _expand(argument, walk):
            by_uri.setdefault(file.entry.location.uri, file)
    if walk.unreadable:
        warn(f"links to nothing, pipes or devices left out: {len(walk.unreadable):,}, such as {walk.unreadable[0]}.")
    files = list(by_uri.values())
    copies = Counter(_plain(file.entry.location) for file in files)
    if twins := [path for path, count in copies.items() if count > 1]:
        warn(f"files that are there in two compressions, and so are read twice: {len(twins):,}, such as {twins[0]}.")
    paths = [uri if copies[plain := _plain(Location(uri))] > 1 else plain for uri in by_uri]
    names = _distinct(
        {path: path.count("/") - file.root.uri.rstrip("/").count("/") for path, file in zip(paths, files, strict=True)}
    )
    stems = Counter(map(_stem, set(paths)))  # Of `news.en` and `news.de`, each keeps its suffix.
    labels = {path: _stem(path) if stems[_stem(path)] == 1 else path for path in paths}
    groups = [file.folder.uri if file.folder else labels[path] for path, file in zip(paths, files, strict=True)]
    datasets = _distinct(dict.fromkeys(groups, 1))
    locations = [file.entry.location for file in files]
    remote = [location for location in locations if not location.is_local]
    fingerprints = remote[0].map(_fingerprint, locations) if remote else map(_fingerprint, locations)
    return [
        InputFile(file.entry.location, names[path], datasets[group], file.entry.size, fingerprint)
        for file, path, group, fingerprint in zip(files, paths, groups, fingerprints, strict=True)
    ]


def _expand(argument: str, walk: _Walk) -> list[_Listed]:
    if not argument:
        raise InputError("one of the paths is empty.\nCheck the variable that it came from.")
    longest = 0 if "://" in argument else max(len(os.fsencode(name)) for name in argument.split("/"))
    if "\0" in argument or len(argument) > _LONGEST_PATH or longest > _LONGEST_NAME:
        raise InputError(f"{argument[:60]!r}... cannot be a path.\nIf it is a text, save it to a file and pass that.")
    location = Location.parse(argument)
    if location.is_file():
        return [_Listed(Entry(location, False, location.size()), location.parent)]
    if location.is_folder():
        entries = _without_notes(list(walk.files(location, ["**"], set())))
        if not entries:
            raise InputError(f"the folder {argument} holds no files.\nPass a folder with text, JSONL or Parquet files.")
        return [_Listed(entry, location, location) for entry in entries]
    root = location
    pattern: list[str] = []
    while _WILDCARD.search(root.uri) and not root.is_folder():
        pattern = [root.name, *pattern]
        root = root.parent
    if pattern:
        matches = [_Listed(entry, root) for entry in walk.files(root, pattern, set())]
        if not matches:
            raise InputError(f"no file matches {argument}.\nCheck the pattern; `**` stands for any depth of folders.")
        return sorted(matches, key=lambda file: file.entry.location)
    if location.is_local and Path(location.path).exists():
        raise InputError(f"{argument} is a pipe or a device, which workers cannot read.\nSave it to a file first.")
    near = [entry.location.name for entry in location.parent.entries()] if location.parent.is_folder() else []
    raise InputError(f"{argument} does not exist.\n{suggest(location.name, near, 'Check the path.')}")


def _without_notes(entries: list[Entry]) -> list[Entry]:
    """Leave out the README and the licence of a folder of records: they describe the data and are not part of it."""
    notes = [entry for entry in entries if _ABOUT_THE_DATA.fullmatch(entry.location.name)]
    data = [entry for entry in entries if entry not in notes]
    if notes and data and all(_suffix(entry.location) in JSON_SUFFIXES + PARQUET_SUFFIXES for entry in data):
        log.info("Leaving out %s. Name such a file to have it read.", ", ".join(str(note.location) for note in notes))
        return data
    return entries


def _distinct(depths: dict[str, int]) -> dict[str, str]:
    """Name each path by its last `depth` parts, taking more of them only where two names would be equal."""
    while True:
        by_name = defaultdict(list)
        for path, depth in depths.items():
            by_name["/".join(path.split("/")[-depth:])].append(path)
        clashing = [path for paths in by_name.values() if len(paths) > 1 for path in paths]
        if not clashing:
            return {path: name for name, (path,) in by_name.items()}
        depths = depths | {path: depths[path] + 1 for path in clashing}


def _fingerprint(location: Location) -> str:
    try:
        return location.fingerprint()
    except PermissionError:
        raise InputError(f"{location} may not be read.\nChange its permissions, or leave it out.") from None


def _plain(location: Location) -> str:
    return _COMPRESSION.sub("", location.uri)


def _suffix(location: Location) -> str:
    return PurePosixPath(_plain(location)).suffix.lower()


def _stem(path: str) -> str:
    return path.removesuffix(PurePosixPath(path).suffix)
