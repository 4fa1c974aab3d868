"""Marking where in a detected sample its concept lies, and choosing the layer and the threshold for that.

A sample is detected by its one highest token, at a threshold that is wrong for the rest of a span. So a detected sample
has its highest token marked, with every other that reaches a threshold of its own, and a word is marked whole.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.concepts.datasets.extents import Extents
from spanwise.tasks.concepts.datasets.labels import SAMPLES, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Choice, best_layers
from spanwise.tasks.concepts.fitting.reductions import reduce_scores
from spanwise.tasks.concepts.fitting.thresholds import Scores, tail_thresholds

Flags = NDArray[np.bool_]

# The thresholds that are tried are those that these shares of a concept's calibration tokens reach.
_SHARES = np.linspace(0, 1, 101).tolist()


def marking_scores(scores: Scores, joined: Flags, lengths: Ints, detected: Flags) -> Scores:
    """Return the highest threshold at which each token is marked.

    scores, joined: (tokens,). lengths, detected: for each sample, or each window of a long text.
    """
    highest = np.repeat(np.maximum.reduceat(scores, np.cumsum(lengths) - lengths), lengths)
    scores = np.where(np.repeat(detected, lengths), np.where(scores == highest, np.inf, scores), -np.inf)
    return np.asarray(np.maximum.reduceat(scores, np.flatnonzero(~joined))[np.cumsum(~joined) - 1])


def overlaps(scores: Scores, thresholds: Floats, extents: Extents, concept: int) -> tuple[Floats, Floats]:
    """Return (samples, thresholds) twice: the characters or pixels that are marked, and those that are labelled too.

    thresholds: rising. The gap between two marked tokens is marked.
    """
    passed = np.searchsorted(thresholds, scores, side="right")
    passed = np.column_stack([passed, np.minimum(passed, np.roll(passed, 1))])
    shape = len(extents.lengths), len(thresholds) + 1
    cells = (np.repeat(np.arange(shape[0]), extents.lengths)[:, None] * shape[1] + passed).ravel()
    marked, hits = (
        np.bincount(cells, sizes.ravel(), shape[0] * shape[1]).reshape(shape)[:, :0:-1].cumsum(axis=1)[:, ::-1]
        for sizes in (extents.sizes, extents.labelled(concept))
    )
    return marked, hits


def has_known_extent(part: Part, extents: Extents) -> Flags:
    """Return (samples, concepts): whether a sample is a negative, or has spans or masks that say where it is not."""
    return np.asarray((part.labels.read_array(SAMPLES) == 0) | (extents.totals[:, :-1] > 0))


def choose_spans(calibration: Sequence[Part], leaders: Fitted, layers: Sequence[Fitted]) -> list[Choice]:
    """Return a choice called `spans` for each of `leaders` whose concept has labelled calibration tokens.

    layers: the leading detectors of each vector at each layer. The merit is the mean of two F1s of characters or
    pixels. That of all together is ruled by a few long spans. The mean of each sample's, where any are marked or
    labelled, is the same however much of a negative is marked.
    """
    located = leaders.located()
    detected: dict[tuple[str, str, str], Flags] = {}
    for part in calibration if located.choices else ():
        verdicts = (located.sample_scores([part]) >= located.cutoffs).T
        detected |= {(part.key, c.concept, c.vector): each for c, each in zip(located.choices, verdicts, strict=True)}
    return best_layers(choice for layer in layers for choice in _at_layer(calibration, layer.located(), detected))


def _at_layer(parts: Sequence[Part], fitted: Fitted, detected: dict[tuple[str, str, str], Flags]) -> Iterator[Choice]:
    if not fitted.choices:
        return
    ((_, probe),) = fitted.by_probe()
    columns = fitted.columns
    stream = Stream(parts, fitted.choices[0].layer)
    inside = reduce_scores(stream, probe, (), inside={column: [n] for n, column in enumerate(columns)}).inside
    tried = {n: np.unique(tail_thresholds(inside[c], _SHARES)) for n, c in enumerate(columns) if len(inside[c])}
    sums = {number: np.zeros((4, len(thresholds))) for number, thresholds in tried.items()}
    for part in parts:
        extents = Extents.read(part.labels)
        known = has_known_extent(part, extents)
        scores = fitted.token_scores(part)
        for number, thresholds in tried.items():
            choice = fitted.choices[number]
            column = columns[number]
            verdicts = detected[part.key, choice.concept, choice.vector]
            marking = marking_scores(scores[:, number], extents.joined, extents.lengths, verdicts)
            marked, hits = (each[known[:, column]] for each in overlaps(marking, thresholds, extents, column))
            sizes = marked + extents.totals[known[:, column], column, None]
            sums[number] += np.sum([2 * hits, sizes, 2 * hits / sizes.clip(1), sizes > 0], axis=1)
    for number, (shared, sizes, f1, samples) in sums.items():
        merits = (shared / sizes.clip(1) + f1 / samples.clip(1)) / 2
        best = int(merits.argmax())  # Of equals the lowest, or one-token spans would never let a second be marked.
        choice = replace(fitted.choices[number], detector="spans", sparsity=None)
        yield replace(choice, threshold=float(tried[number][best]), merit=float(merits[best]))
