"""How high a document of any length scores if it has no concept, from the negatives of the calibration split.

A document of m times their mean length is taken as m of them, so its highest score stays below t with probability
(1 - S(t))^m, where S is the share of negatives above t. A long document needs a share far smaller than one over their
number, so S is continued beyond the highest few by an exponential tail.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
class Negatives:
    scores: Floats  # Rising.
    length: float  # Their mean, in tokens.

    def p_value(self, score: float, tokens: float) -> float:
        """Return the probability that a document of so many tokens, without the concept, scores as high."""
        count, start, total = self._tail
        share = (1 + len(self.scores) - int(np.searchsorted(self.scores, score))) / (len(self.scores) + 1)
        if score > start:
            share = (count + 1) / (len(self.scores) + 1) * (1 + (score - start) / total) ** -count
        return 1.0 if share >= 1 else -math.expm1(self._multiple(tokens) * math.log1p(-share))

    def threshold(self, alpha: float, tokens: float) -> float:
        """Return the score above which `p_value` is at most `alpha`."""
        count, start, total = self._tail
        rank = -math.expm1(math.log1p(-alpha) / self._multiple(tokens)) * (len(self.scores) + 1)
        if rank >= count + 1:
            return float(self.scores[-int(rank)])
        return float(start + total * (((count + 1) / rank) ** (1 / count) - 1))

    def _multiple(self, tokens: float) -> float:
        return max(1, tokens / self.length)

    @cached_property
    def _tail(self) -> tuple[int, float, float]:
        """The number of scores in the tail, the score below them, and the sum of what they exceed that by.

        With these, (1 + x / sum)^-number is the exponential's share above x, averaged over what its scale may be.
        """
        count = round(math.sqrt(len(self.scores)))
        start = float(self.scores[-count - 1])
        return count, start, max(float((self.scores[-count:] - start).sum()), 1e-9)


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
