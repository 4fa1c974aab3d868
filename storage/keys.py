"""Keys and checksums. Every unit's key is built here.

A key that changes throws away users' finished work, so none depends on what a function, a class or a field is called.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NewType, TypeVar

UnitKey = NewType("UnitKey", str)
Record = TypeVar("Record", bound=type)

# For each `keyed` class: its fields' names by their spellings in a key, and the defaults that a key leaves out.
_DECLARED: dict[type, tuple[dict[str, str], dict[str, Any]]] = {}


@dataclass(frozen=True)
class Algorithm:
    """A computation whose outputs are stored. Raise `version` whenever the same inputs would give other outputs.

    Version 0 adds nothing to a key. It is for the units whose keys were released without a version.
    """

    name: str
    version: int


def keyed(declared: str, *, added: str = "", ignored: str = "") -> Callable[[Record], Record]:
    """Return a decorator that lets a dataclass be part of keys. It must account for every field, each in one word.

    declared: the fields that are hashed. One that has been renamed is written `spelling_in_keys=name`.
    added: fields that came after a release. They are hashed unless they have their default.
    ignored: fields that are not hashed.
    """
    names = {word.partition("=")[0]: word.rpartition("=")[2] for word in f"{declared} {added}".split()}

    def declare(record: Record) -> Record:
        defaults = {field.name: field.default for field in fields(record)}
        if wrong := defaults.keys() ^ {*names.values(), *ignored.split()}:
            raise TypeError(f"the fields of {record.__name__} and its `keyed` declaration differ in {sorted(wrong)}")
        _DECLARED[record] = names, {name: defaults[name] for name in added.split()}
        return record

    return declare


def key_fields(record: object) -> dict[str, Any]:
    """Return the values that a `keyed` record gives to a key, by their spellings there."""
    if type(record) not in _DECLARED:
        raise TypeError(f"a {type(record).__name__} cannot be part of a key: give it a `key`, or declare it `keyed`")
    names, defaults = _DECLARED[type(record)]
    values = {spelling: getattr(record, name) for spelling, name in names.items()}
    return {spelling: value for spelling, value in values.items() if (spelling, value) not in defaults.items()}


def unit_key(*inputs: object) -> UnitKey:
    """Return the key of the unit that `inputs` decide. They are as for `content_key`, and include its `Algorithm`."""
    algorithms = [each for each in inputs if isinstance(each, Algorithm)]

    def encode(value: object) -> object:
        if isinstance(value, Algorithm):
            algorithms.append(value)
            return value.version
        return _encode(value)

    key = _hash([each for each in inputs if not (isinstance(each, Algorithm) and each.version == 0)], encode)
    if not algorithms:
        raise TypeError("a unit's key needs its Algorithm, so that a correction can have the unit computed again")
    return UnitKey(key)


def content_key(*parts: object) -> str:
    """Return a 96-bit key for JSON values, `keyed` records and objects with a `key`, whatever a dictionary's order."""
    return _hash(parts, _encode)


def checksum(data: bytes) -> str:
    """Return the SHA-256 of `data`, as `sha256sum` prints it."""
    return hashlib.sha256(data).hexdigest()


def _encode(value: object) -> object:
    return value.key if hasattr(value, "key") else key_fields(value)


def _hash(parts: object, encode: Callable[[object], object]) -> str:
    return checksum(json.dumps(parts, sort_keys=True, default=encode).encode())[:24]
