"""What a run of `index` or `compact` records."""

from dataclasses import dataclass


@dataclass(frozen=True)
class IndexSummary:
    documents: int
    tokens: int
    files: int
    shards: int
    shards_reused: int
    bytes: int
    version: str


@dataclass(frozen=True)
class CompactSummary:
    shards_before: int
    shards: int
    bytes: int
    version: str
