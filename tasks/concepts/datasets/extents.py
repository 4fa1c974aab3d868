"""How many characters or pixels each token stands for, and how many of those are labelled.

A text's tokens are cut so that they do not overlap. What lies between two, mostly a space, is the later one's gap.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.readers.concepts.images import mask_pixels
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.encoders.words import continues_word


@dataclass(frozen=True)
class Extents:
    """Of some samples, in order. Ignored pixels count nowhere."""

    lengths: Ints  # (samples,) tokens
    sizes: Ints  # (tokens, 2): a token's own, and its gap's.
    joined: NDArray[np.bool_]  # (tokens,): whether it continues a word.
    totals: Ints  # (samples, concepts + 1): all that is labelled with each, in a token or not, and last the whole.
    covered: Ints  # (rows, 4): a token, a concept, and how much of the token and of its gap has that concept.

    @classmethod
    def of(cls, sample: Sample, places: Ints, concepts: Sequence[str]) -> Self:
        """Return the extents of one sample, whose tokens lie at `places`."""
        usable = ~mask_pixels(sample.ignored, sample.size) if sample.size else np.ones(len(sample.text), bool)
        totals = np.array([[*[0] * len(concepts), usable.sum()]])
        covered = [np.empty((0, 4), np.int64)]
        located = sample.located
        for column, concept in enumerate(concepts):
            if concept in located:
                labelled = _labelled(sample, concept) & usable
                totals[0, column] = labelled.sum()
                counts = _count(labelled, places)
                tokens = np.flatnonzero(counts.any(axis=1))
                covered.append(np.column_stack([tokens, np.full(len(tokens), column), counts[tokens]]))
        joined = np.zeros(len(places), bool) if sample.size else continues_word(sample.text, places)
        return cls(np.array([len(places)]), _count(usable, places), joined, totals, np.concatenate(covered))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Return the extents of all the samples of `parts`."""
        columns = []
        tokens = 0
        for part in parts:
            columns.append(
                (part.lengths, part.sizes, part.joined, part.totals, part.covered + np.array([tokens, 0, 0, 0]))
            )
            tokens += len(part.joined)
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    @classmethod
    def read(cls, output: Output) -> Self:
        """Return the extents that `write` stored."""
        return cls(*(output.read_array(f"extents-{field.name}.npy") for field in fields(cls)))

    def write(self, attempt: Attempt) -> None:
        """Write a file for each field."""
        for name, values in vars(self).items():
            attempt.write_array(f"extents-{name}.npy", values if values.dtype == bool else values.astype(np.int32))

    def labelled(self, concept: int) -> Ints:
        """Return (tokens, 2): how much of each token, and of its gap, has a concept."""
        rows = self.covered[self.covered[:, 1] == concept]
        labelled = np.zeros_like(self.sizes)
        labelled[rows[:, 0]] = rows[:, 2:]
        return labelled


def _labelled(sample: Sample, concept: str) -> NDArray[np.bool_]:
    if sample.size:
        return mask_pixels([mask for mask in sample.masks if mask.concept == concept], sample.size)
    labelled = np.zeros(len(sample.text), bool)
    for span in (span for span in sample.spans if span.concept == concept):
        labelled[span.start : span.end] = True
    return labelled


def _count(marked: NDArray[np.bool_], places: Ints) -> Ints:
    """Return (tokens, 2): the marked characters or pixels in each token, and in its gap."""
    if marked.ndim == 2:
        inside = [np.count_nonzero(marked[top:bottom, left:right]) for left, top, right, bottom in places.tolist()]
        return np.column_stack([inside, np.zeros(len(places), np.int64)])
    bounds = np.maximum.accumulate(np.concatenate([places[:1, 0], places.ravel()]))
    return np.diff(np.concatenate([[0], marked.cumsum()])[bounds]).reshape(-1, 2)[:, ::-1]
