"""The paper's table: each variant's mean over seeds, and its paired difference from `off`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.rows import Row
from spanwise.tasks.stats.intervals import interval, resamples
from spanwise.tasks.twikers.finetune.encoding import Task
from spanwise.tasks.twikers.finetune.metrics import weighted_scores
from spanwise.tasks.twikers.finetune.recipe import PREDICTIONS

COMPARISON = Algorithm("comparing trials", 2)

# With fewer, a percentile bootstrap is much too narrow: at 10, a "95%" interval of a mean covers about 90%.
FEWEST_EXAMPLES = 20

_RESAMPLES = 2000
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]  # Of `finetune_comparison`.


def compare_trials(task: Task, trials: Mapping[str, Mapping[int, Output]], _: Attempt) -> Comparison:
    """Return `compare` of the trials' stored predictions, which are given by variant and seed."""
    tables = {
        variant: {seed: output.read_table(PREDICTIONS) for seed, output in seeds.items()}
        for variant, seeds in trials.items()
    }
    return Comparison(compare(task, tables))


def compare(task: Task, trials: Mapping[str, Mapping[int, pa.Table]]) -> list[Row]:
    """Return a row for each variant and metric, given predictions by variant and seed.

    The interval is a 95% percentile bootstrap that resamples both the examples and the seeds, the same for both
    variants. It uses the seeds that both have. There is none with under `FEWEST_EXAMPLES`, nor where it would have no
    width, as when the variants agree on every example: that shows no certainty that they always would.
    """
    resampled = {
        variant: {seed: _resample(task, table) for seed, table in seeds.items()} for variant, seeds in trials.items()
    }
    rows = []
    examples = max(len(table) for seeds in trials.values() for table in seeds.values())
    for variant, seeds in resampled.items():
        paired = sorted(seeds.keys() & resampled.get("off", {}).keys()) if variant != "off" else []
        for metric in next(iter(seeds.values())):
            values = np.array([scores[metric][0] for scores in seeds.values()])
            estimates = {"mean": values.mean(), "sd": values.std(ddof=1) if len(values) > 1 else np.nan}
            if paired:
                differences = np.array([seeds[seed][metric] - resampled["off"][seed][metric] for seed in paired])
                estimates |= _difference(differences, examples)
            about = {"variant": variant, "metric": metric, "seeds": len(seeds), "examples": examples}
            rows.append(about | {name: float(x) if np.isfinite(x) else None for name, x in estimates.items()})
    return rows


def _resample(task: Task, predictions: pa.Table) -> dict[str, Floats]:
    """Return each metric on the sample itself and then on its resamples, which are the same for every trial."""
    count = len(predictions)
    weightings = chain([np.ones((1, count))], resamples(count, 0, _RESAMPLES))
    parts = [weighted_scores(task, predictions, weights) for weights in weightings]
    return {metric: np.concatenate([part[metric] for part in parts]) for metric in parts[0]}


def _difference(differences: Floats, examples: int) -> dict[str, float]:
    """differences: (seeds, 1 + resamples)."""
    drawn = np.random.default_rng(1).integers(len(differences), size=(len(differences), _RESAMPLES))
    resampled = np.take_along_axis(differences[:, 1:], drawn, 0).mean(0)
    bounds = interval(resampled)
    if examples < FEWEST_EXAMPLES or bounds["ci_high"] - bounds["ci_low"] < _ROUNDING:
        bounds = dict.fromkeys(bounds, np.nan)
    return {"difference": differences[:, 0].mean(), **bounds}
