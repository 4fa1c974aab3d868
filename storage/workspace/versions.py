"""The format version of each kind of stored thing. Tables declare theirs beside their schemas."""

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location

FORMAT_VERSIONS = {
    "unit": 1,
    "index": 1,
    "matcher": 1,
    "fuzzy": 1,
    "gate": 1,
    "adapter": 1,
    "twikers": 1,
    "gim_head": 1,
    "detector": 1,
    "encoding": 1,
}


def require_readable(kind: str, found: int, where: Location, newest: int | None = None) -> None:
    """Refuse what a later release wrote."""
    newest = newest or FORMAT_VERSIONS[kind]
    if found > newest:
        raise InputError(
            f"{where} has {kind} format version {found}, but this release reads up to version {newest}.\n"
            "Upgrade Spanwise to open it."
        )
