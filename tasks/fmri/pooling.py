"""One person's scores over several test stories, or over the blocks of one."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.stats import combine_pvalues, false_discovery_control, norm

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.results import VOXELS

POOLING = Algorithm("pooling test stories", 1)

_PER_STORY = ("story", "r", "p", "q", "ceiling", "r_normalised", "cv_r2")


def write_pooled(fits: Sequence[Output], attempt: Attempt) -> None:
    """Write each voxel's mean r over the test stories of `fits`, with its p and q, under each model."""
    models = dict.fromkeys(fits[0].read_table(VOXELS, ["model"])["model"].to_pylist())
    scores: dict[str, list[np.ndarray]] = {"r": [], "p": []}
    for fit in fits:
        table = fit.read_table(VOXELS)
        stories = len(table["story"].unique())
        for name, parts in scores.items():
            parts.append(table[name].to_numpy().reshape(stories, len(models), -1))
    r, p = (np.concatenate(parts) for parts in scores.values())
    pooled = pooled_p(p, are_folds=len(fits) > 1)
    columns = {"r": r.mean(axis=0), "p": pooled, "q": false_discovery_control(pooled, axis=-1)}
    table = table.slice(0, pooled.size).select([name for name in table.column_names if name not in _PER_STORY])
    for name, values in (columns | {"stories": np.full(pooled.shape, len(r))}).items():
        table = table.append_column(name, pa.array(values.ravel()))
    attempt.write_table(VOXELS, table)


def pooled_p(p: Floats, are_folds: bool) -> Floats:
    """Return Stouffer's combination of one-sided p values over their first axis.

    are_folds: whether each story helped to predict the others. A chance likeness of two stories then counts twice,
    which up to doubles the variance of the sum.
    """
    p = p.astype(np.float64).clip(None, 0.9999)  # A p of 1 would outweigh any evidence.
    z = combine_pvalues(p, "stouffer", axis=0).statistic
    return np.asarray(norm.sf(z / math.sqrt(2 if are_folds else 1)))
