"""How high a document of any length scores if it has no concept, from the negatives of the calibration split.

A document of m times their mean length is taken as m of them, so its highest score stays below t with probability
(1 - S(t))^m, where S is the share of negatives above t. A long document needs a share far smaller than one over their
number, so S is continued beyond the highest few by a Weibull tail.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.concepts.datasets.labels import SAMPLES, TOKENS, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.rows import Row

FEWEST = 19
# With fewer negatives than this, the parts of positive samples that lie outside their spans or masks are added.
_ENOUGH = 100
_TOKENS_AROUND_A_SPAN = 2


@dataclass(frozen=True)
class _Tail:
    """The `count` highest scores, whose heights, (score - centre)^power, exceed `start` by `total` in all.

    The excess is taken as exponential. Averaged over its possible scales, its share above x is (1 + x / total)^-count.
    """

    count: int
    centre: float
    power: float
    start: float
    total: float

    @classmethod
    def of(cls, scores: Floats) -> Self:
        """The power goes from an exponential's 1, for 55 scores, to a Gaussian's 2, for 3,000.

        Few scores show only where a tail begins, and it is heavier there. The rule was chosen on GoEmotions' training
        comments: at 100 times their length and an alpha of 0.05, a power of 1 gave rates near 0.02, and one of 2 gave
        up to 0.16 with 150 negatives.
        """
        count = round(math.sqrt(len(scores)))
        centre = float(np.median(scores))
        power = float(np.clip(math.log(len(scores)) / 4, 1, 2))
        heights = (scores[-count - 1 :] - centre) ** power
        return cls(count, centre, power, float(heights[0]), max(float((heights - heights[0]).sum()), 1e-9))

    def share_above(self, score: float) -> float:
        excess = math.pow(score - self.centre, self.power) - self.start
        return math.pow(1 + max(0, excess) / self.total, -self.count)

    def score_at(self, share: float) -> float:
        excess = self.total * (math.pow(share, -1 / self.count) - 1)
        return self.centre + math.pow(self.start + excess, 1 / self.power)


@dataclass(frozen=True)
class Negatives:
    scores: Floats  # Rising.
    length: float  # Their mean, in tokens.

    def p_value(self, score: float, tokens: float) -> float:
        """Return the probability that a document of so many tokens, without the concept, scores as high."""
        rank: float = 1 + len(self.scores) - int(np.searchsorted(self.scores, score))
        if rank <= self._tail.count + 1:
            rank = (self._tail.count + 1) * self._tail.share_above(score)
        share = rank / (len(self.scores) + 1)
        return 1.0 if share >= 1 else -math.expm1(self._multiple(tokens) * math.log1p(-share))

    def threshold(self, alpha: float, tokens: float) -> float:
        """Return the score above which `p_value` is at most `alpha`."""
        rank = -math.expm1(math.log1p(-alpha) / self._multiple(tokens)) * (len(self.scores) + 1)
        if rank >= self._tail.count + 1:
            return float(self.scores[-int(rank)])
        return self._tail.score_at(rank / (self._tail.count + 1))

    def _multiple(self, tokens: float) -> float:
        return max(1, tokens / self.length)

    @cached_property
    def _tail(self) -> _Tail:
        return _Tail.of(self.scores)


def describe_negatives(calibration: Sequence[Part], fitted: Fitted) -> Iterator[Row]:
    """Yield for each choice the `scores` and the mean `length` of its negatives, and the share that it `fires` on."""
    scores = fitted.sample_scores(calibration)
    negative = fitted.sample_labels(calibration) == 0
    lengths = Stream(calibration, fitted.choices[0].layer).lengths()
    for number, (choice, column) in enumerate(zip(fitted.choices, fitted.columns, strict=True)):
        pairs = np.column_stack([scores[:, number], lengths])[negative[:, number]]
        fires = float(np.mean(pairs[:, 0] >= choice.cutoff)) if len(pairs) else None
        if len(pairs) < _ENOUGH and fitted.concepts[column].located:
            alone = replace(fitted, choices=[choice])
            pairs = np.vstack([pairs, *(pair for part in calibration for pair in _outside_spans(part, alone))])
        described = {"scores": np.sort(pairs[:, 0]), "length": float(pairs[:, 1].sum() / max(1, len(pairs)))}
        yield choice.row("detector") | described | {"fires": fires}


def _outside_spans(part: Part, alone: Fitted) -> Iterator[tuple[float, int]]:
    """Yield the highest score, and the number, of each positive sample's tokens that are well outside its spans."""
    from scipy.ndimage import binary_erosion

    (column,) = alone.columns
    cuts = np.cumsum(Stream([part], alone.choices[0].layer).lengths())[:-1]
    scores = np.split(alone.token_scores(part)[:, 0], cuts)
    labels = np.split(part.labels.read_array(TOKENS)[:, column], cuts)
    for number in np.flatnonzero(part.labels.read_array(SAMPLES)[:, column] == 1):
        outside = binary_erosion(labels[number] == 0, iterations=_TOKENS_AROUND_A_SPAN, border_value=1)
        if outside.any():
            yield scores[number][outside].max(), outside.sum()
