"""The tokens behind GIM's prediction, and other sets of tokens of the same size to compare them with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.gim.agreement.cases import shared_with_end
from spanwise.tasks.gim.ngram.results import FUZZY_SPAN

Mask = NDArray[np.bool_]

_MOST_SPANS = 3


@dataclass(frozen=True)
class Spans:
    predicted: int
    match_length: int  # Of the longest exact match, even where the spans are fuzzy ones.
    suffix: int  # How many tokens at the end of the context they match.
    mask: Mask  # (tokens,)


def gim_spans(context: Ints, vectors: Vectors | None = None, threshold: int = 0, temperature: float = 1) -> Spans:
    """Return the three strongest matches that the predicted token follows, each with that token; of equals, the latest.

    vectors: a matcher's, for each token. Fuzzy matches are used where the exact one is shorter than `threshold`.
    """
    shared = shared_with_end(context)
    suffix = length = int(shared.max())
    weights = (shared == length).astype(float)
    if vectors is not None and length < max(threshold, 1):
        cosines = vectors[:-1] @ vectors[-1]
        suffix = FUZZY_SPAN
        weights = np.concatenate([[0], np.exp((cosines - cosines.max()) / temperature)])
    predicted = int(np.bincount(context, weights).argmax())
    support = weights * (context == predicted)
    mask = np.zeros(len(context), bool)
    for place in np.argsort(support, kind="stable")[-_MOST_SPANS:]:
        mask[max(0, place - suffix) : place + 1] |= support[place] > 0
    return Spans(predicted, length, suffix, mask)


def most_recent(mask: Mask, eligible: Mask) -> Mask:
    """Return a mask of the last eligible tokens, as many as `mask` has."""
    chosen = np.zeros_like(mask)
    chosen[np.flatnonzero(eligible)[::-1][: (mask & eligible).sum()]] = True
    return chosen


def shuffled(mask: Mask, eligible: Mask, random: np.random.Generator) -> Mask:
    """Put the runs of `mask` at random places, without overlap. Tokens that are not eligible count as not there."""
    among_eligible = mask[eligible]
    edges = np.flatnonzero(np.diff(among_eligible, prepend=False, append=False))
    pieces = random.permutation([*(edges[1::2] - edges[::2]), *[0] * int((~among_eligible).sum())])
    chosen = np.zeros_like(mask)
    chosen[eligible] = np.repeat(pieces > 0, np.maximum(pieces, 1))
    return chosen
