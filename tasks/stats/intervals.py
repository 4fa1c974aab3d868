"""Bootstrap intervals."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Floats

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Estimates:
    """(groups,) each. A bound is NaN where fewer than two blocks bear on it."""

    value: Floats
    low: Floats
    high: Floats

    def at(self, group: int) -> tuple[float, float | None, float | None]:
        """Return one group's value and its bounds, which are None where there is no interval."""
        low, high = (None if np.isnan(bound[group]) else float(bound[group]) for bound in (self.low, self.high))
        return float(self.value[group]), low, high


def resamples(blocks: int, seed: int, count: int = RESAMPLES) -> Iterator[Floats]:
    """Yield (some resamples, blocks): how often each block is drawn, for `count` resamples in all."""
    random = np.random.default_rng(seed)
    step = max(1, _WEIGHTS_AT_ONCE // blocks)
    for done in range(0, count, step):
        yield random.multinomial(blocks, np.full(blocks, 1 / blocks), min(step, count - done)).astype(float)


def interval(drawn: Floats) -> dict[str, float]:
    """Return `ci_low` and `ci_high`, the 95% percentile interval of the resamples that are not NaN; or else NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = np.nanquantile(drawn, [0.025, 0.975]).tolist()
    return {"ci_low": low, "ci_high": high}


def ratio_intervals(hits: Floats, totals: Floats, seed: int) -> Estimates:
    """Estimate sum(hits) / sum(totals) for each group, with a 95% percentile interval from resampling blocks.

    hits, totals: (blocks, groups). All the groups see the same resamples, so their differences are paired.
    """
    with np.errstate(invalid="ignore"):
        ratios = [(weights @ hits) / (weights @ totals) for weights in resamples(len(totals), seed)]
    bounds = np.nanquantile(np.concatenate(ratios), [0.025, 0.975], axis=0)
    low, high = np.where((totals > 0).sum(axis=0) > 1, bounds, np.nan)
    return Estimates(hits.sum(axis=0) / totals.sum(axis=0), low, high)
