"""What holds across people: how well each one's responses agree with the others', and tests of their means."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from scipy import stats

from spanwise.storage.filesystem.arrays import Floats, Ints, Vectors
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.fmri.responses import Responses, read_space, read_voxels
from spanwise.tasks.rows import Row

AGREEMENT = Algorithm("correlating people", 1)

_VOXELS_AT_ONCE = 2048


def ceilings_file(person: int) -> str:
    """Return the name of the file with one person's (2, voxels) from `write_ceilings`."""
    return f"{person}.npy"


def write_ceilings(people: Sequence[Responses], parts: Sequence[range], attempt: Attempt) -> None:
    """Write each voxel's r with the mean of the other people, and with the mean of all, for those who heard one story.

    They bound what a model of the shared response can score. A voxel that is not in everybody's mask has NaN.
    parts: the rows to correlate over, each apart as the models are scored. The results are averaged.
    """
    places = [read_space(person).shared_places() for person in people]
    common = reduce(np.intersect1d, places)
    ceilings = [np.full((2, len(own)), np.nan, np.float32) for own in places]
    for start in range(0, len(common), _VOXELS_AT_ONCE):
        voxels = [np.searchsorted(own, common[start : start + _VOXELS_AT_ONCE]) for own in places]
        total = reduce(np.add, _each(people, voxels))
        for own, chosen, found in zip(_each(people, voxels), voxels, ceilings, strict=True):
            for bound, mean in enumerate((total - own, total)):
                found[bound, chosen] = np.mean([_correlation(own[rows], mean[rows]) for rows in parts], axis=0)
    for number, found in enumerate(ceilings):
        attempt.write_array(ceilings_file(number), found)


def across_people(values: Sequence[float]) -> Row:
    """Return the 95% interval of the mean of one value for each person, and its two-sided t test against zero."""
    if len(values) < 2 or math.isclose(min(values), max(values)):
        return {}
    test = stats.ttest_1samp(values, 0)
    low, high = test.confidence_interval()
    return {"ci_low": float(low), "ci_high": float(high), "t": float(test.statistic), "p": float(test.pvalue)}


def _each(people: Sequence[Responses], voxels: Sequence[Ints]) -> Iterator[Vectors]:
    for person, chosen in zip(people, voxels, strict=True):
        yield read_voxels(person, range(chosen[0], chosen[-1] + 1))[:, chosen - chosen[0]]


def _correlation(first: np.ndarray, second: np.ndarray) -> Floats:
    first = first - first.mean(axis=0, dtype=np.float64)
    second = second - second.mean(axis=0, dtype=np.float64)
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray((first * second).sum(axis=0) / np.where(lengths > 0, lengths, np.nan))
