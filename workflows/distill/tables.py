"""What a run of `distill` records, beside its rows of `curves`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DistillSummary:
    version: str
    tokens: int
    steps: int
    validation_loss: float
    resumed_at: int
