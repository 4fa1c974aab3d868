"""What a run of `index` records."""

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
