"""What a saved detector knows of its calibration split, and how new documents compare with that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.fitting.negatives import FEWEST, Negatives
from spanwise.tasks.concepts.fitting.recipe import Choice
from spanwise.tasks.concepts.fitting.saved import NEGATIVES, Saved, states_file
from spanwise.tasks.rows import Row

# In standard deviations. `docs/measurements.md` has the distances between splits of one data set, and between sets.
_FAR = 0.25
# A mean of n independent samples is 1 / sqrt(n) off by chance. The dimensions of a state are not independent.
_CHANCE = 3


@dataclass(frozen=True)
class Calibration:
    """Of a detector that an earlier release saved, nothing is known."""

    saved: Output[Saved]

    def negatives(self, choice: Choice) -> Negatives | None:
        """Return the scores of a choice's negatives, if there were enough."""
        row = self._row(choice)
        return Negatives(np.array(row["scores"]), row["length"]) if len(row.get("scores", ())) >= FEWEST else None

    def false_positive_rate(self, choice: Choice) -> float | None:
        """Return the share of the calibration negatives on which a choice fires."""
        return self._row(choice).get("fires")

    def distance(self, total: Floats, windows: int, layer: int) -> float | None:
        """Return how far some windows' mean state is from that of calibration, beyond what chance would give.

        total: the sum of their mean states at `layer`. The result is in the calibration samples' standard deviations,
        as a root mean square over the dimensions.
        """
        if states_file(layer) not in self.saved.files or not windows:
            return None
        mean, deviation = self.saved.read_array(states_file(layer))
        apart = (total / windows - mean) / deviation.clip(1e-3 * deviation.max() + 1e-30)
        chance = _CHANCE * (1 / windows + 1 / self.saved.summary.samples)
        return math.sqrt(max(0, float(np.mean(apart**2)) - chance))

    def unlikeness(self, distance: float | None) -> str | None:
        """Say that documents at this `distance` are unlike those of calibration, if they are."""
        if distance is None or distance < _FAR:
            return None
        return (
            f"these documents are unlike those that the detector was calibrated on: their mean state is {distance:.2f} "
            "standard deviations away. No rate of false positives is assured, and the test scores do not apply. "
            "Recalibrate on negatives like them, with --negatives or `recalibrate`."
        )

    def _row(self, choice: Choice) -> Row:
        return self._rows.get((choice.concept, choice.vector, choice.detector), {})

    @cached_property
    def _rows(self) -> dict[tuple[str, str, str], Row]:
        rows = self.saved.read_table(NEGATIVES).to_pylist() if NEGATIVES in self.saved.files else []
        return {(row["concept"], row["vector"], row["detector"]): row for row in rows}
