"""This machine's cache: local copies of the remote files that must be memory-mapped."""

import os
from contextlib import suppress
from pathlib import Path

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.location import Location

_DEFAULT_LIMIT_GB = 100


def cache_folder() -> Path:
    """Return `SPANWISE_CACHE`, or else `spanwise` in the user's cache folder."""
    if chosen := os.environ.get("SPANWISE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanwise"


def cache_limit() -> float:
    """Return the bytes of copies that this machine keeps."""
    setting = os.environ.get("SPANWISE_CACHE_GB", _DEFAULT_LIMIT_GB)
    try:
        return float(setting) * 1e9
    except ValueError:
        raise InputError(f"SPANWISE_CACHE_GB is {setting!r}.\nSet it to a number of gigabytes.") from None


def local_copy(file: Location, size: int, checksum: str) -> Path:
    """Return a local path with the file's content, downloading and checking it if the cache lacks it."""
    if file.is_local:
        return Path(file.path)
    copy = cache_folder() / "files" / checksum
    with suppress(FileNotFoundError):
        if copy.stat().st_size == size:
            os.utime(copy)
            return copy
    _make_room(copy.parent, size)
    target = Location.parse(copy)
    file.copy_to(target)
    if target.checksum() != checksum:
        target.remove()
        raise SpanwiseError(f"{file} does not match its checksum.\nRun `spanwise verify` to have it rebuilt.")
    return copy


def _make_room(folder: Path, needed: int) -> None:
    """Drop the copies used longest ago. A process that has one mapped keeps it until it lets go."""
    room = cache_limit() - needed
    copies = []
    for path in folder.glob("[!.]*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            copies.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(copies, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
