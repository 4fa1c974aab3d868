"""A subject's fits, once they are scored, and its scores over all of their test stories."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.fmri.pooling import POOLING, write_pooled
from spanwise.tasks.fmri.results import FitResults
from spanwise.workflows.encode.subjects import Subject
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

Fit = Output[FitResults]


@dataclass(frozen=True)
class Scored:
    subject: Subject
    by_split: Sequence[Sequence[Fit]]  # For each of its splits, the fit with each layer.

    @property
    def chosen(self) -> list[int]:
        """Which of the layers each split has chosen, by its training stories alone."""
        trained = [[fit.summary.means[0]["cv_r2"] for fit in fits] for fits in self.by_split]
        return [scores.index(max(scores)) for scores in trained]

    @property
    def fits(self) -> list[Fit]:
        """Each split's fit with its chosen layer."""
        return [fits[layer] for fits, layer in zip(self.by_split, self.chosen, strict=True)]

    @property
    def tested(self) -> list[str]:
        """The names of its test stories, or blocks."""
        return [name for split in self.subject.splits for name in split.test_names]


def pool(job: Job, people: Sequence[Scored]) -> dict[str, Output[Any]]:
    """Return, by subject, the output whose table of voxels covers all its test stories. Of one, it is the fit."""
    several = [each for each in people if len(each.tested) > 1]
    units = [Unit(unit_key(POOLING, each.fits), partial(write_pooled, each.fits)) for each in several]
    pooled = zip((each.subject.name for each in several), job.compute("pooling", units), strict=True) if units else ()
    return {each.subject.name: each.fits[0] for each in people} | dict(pooled)
