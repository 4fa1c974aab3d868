"""The learning rate's schedule."""


def rate_share(step: int, steps: int, warm_up: float) -> float:
    """Return the share of the peak rate at `step`, from 0: it rises for `warm_up` of the steps, and then falls."""
    progress = (step + 1) / (steps + 1)
    return min(progress / warm_up, (1 - progress) / (1 - warm_up))
