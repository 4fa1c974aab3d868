"""Samples in a file, which go from worker to worker as its name."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from pydantic import TypeAdapter

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts.sample import Sample


@dataclass(frozen=True)
class StoredSamples(Sequence[Sample]):
    """A list of samples that is read wherever it is used."""

    file: Location
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Sample]:
        return iter(_load(self.file))

    def __getitem__(self, index: Any) -> Any:
        return _load(self.file)[index]


def store_samples(folder: Location | None, samples: Sequence[Sample]) -> Sequence[Sample]:
    """Return `samples` as a new file in `folder`; or without one, as they are."""
    if not folder:
        return samples
    file = folder / f"{secrets.token_hex(8)}.json"
    file.write_bytes(_adapter().dump_json(list(samples), exclude_defaults=True))
    return StoredSamples(file, len(samples))


@cache
def _adapter() -> TypeAdapter[list[Sample]]:
    return TypeAdapter(list[Sample])


@lru_cache(maxsize=1)
def _load(file: Location) -> list[Sample]:
    return _adapter().validate_json(file.read_bytes())
