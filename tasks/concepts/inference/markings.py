"""From a document's token scores to its verdicts, and to its spans or boxes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.concepts.fitting.spans import Flags
from spanwise.tasks.concepts.fitting.thresholds import Scores
from spanwise.tasks.concepts.inference.columns import place_columns
from spanwise.tasks.rows import Row


@dataclass(frozen=True)
class Scanned:
    """One document's token scores."""

    id: str
    text: str
    places: Ints
    scores: Scores  # (tokens, choices)
    starts: Ints  # Each window's first token.
    grid: tuple[int, int] | None
    states: Vectors  # (windows, width): each one's mean state, at the deepest layer that detects.

    @property
    def lengths(self) -> Ints:
        """The number of tokens in each window."""
        return np.diff(self.starts, append=len(self.places))


@dataclass(frozen=True)
class Marking:
    """What was found of one concept in one document."""

    verdict: Row  # Its row of `detection_scores`.
    scores: Scores  # (tokens,), of the vector that detects.
    heat: Scores  # (tokens,), of the vector that marks.
    heat_threshold: float | None
    marked: Flags  # (tokens,)

    @property
    def margin(self) -> float:
        """How far the document's score is above its threshold."""
        threshold = self.verdict["threshold"]
        return -np.inf if threshold is None else float(self.verdict["score"] - threshold)


def runs(document: Scanned, marking: Marking) -> Iterator[Row]:
    """Yield the row of `detections` for each run of marked tokens, or for each connected group of patches."""
    from scipy import ndimage

    marked = marking.marked
    if not marked.any():
        return
    groups = ndimage.label(marked.reshape(document.grid or -1))[0].ravel()
    tokens = np.flatnonzero(marked)[np.argsort(groups[marked], kind="stable")]
    firsts = np.flatnonzero(np.diff(groups[tokens], prepend=0))
    half = document.places.shape[1] // 2
    low, high = (extreme.reduceat(document.places[tokens], firsts) for extreme in (np.minimum, np.maximum))
    columns = place_columns(np.hstack([low[:, :half], high[:, half:]]), [document.text] * len(firsts))
    columns["score"] = np.maximum.reduceat(marking.scores[tokens], firsts)
    columns["tokens"] = np.diff([*firsts, len(tokens)])
    about = {name: marking.verdict[name] for name in ("document", "concept", "threshold")}
    yield from (about | row for row in pa.table(columns).to_pylist())
