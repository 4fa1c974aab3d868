"""What a run of `embed` records."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EmbedSummary:
    positions: int
    bytes: int
    parts: int
    parts_reused: int
    version: str
