"""What all trainings share: the learning rate's schedule, and the record of how they ran."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """Where a training's first worker ran."""

    node: str
    gpus: list[int | str]


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """A training adds its own results to these, which the engine fills in."""

    resumed_at: int = 0
    seconds: float = 0
    placement: Placement | None = None


def rate_share(step: int, steps: int, warm_up: float) -> float:
    """Return the share of the peak rate at `step`, from 0: it rises for `warm_up` of the steps, and then falls."""
    progress = (step + 1) / (steps + 1)
    return min(progress / warm_up, (1 - progress) / (1 - warm_up))
