"""The windows in which a data set is scored."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Ints


@dataclass(frozen=True)
class Window:
    """Tokens `[start, stop)` of a document, of which those from `scored` on are predicted."""

    document: int
    start: int
    scored: int
    stop: int


def windows(lengths: Ints, context_length: int, stride: int, positions: range) -> Iterator[Window]:
    """Yield the windows that score `positions`, clipped to them.

    Every token but a document's first is a position, and they are numbered across the documents of `lengths`.
    A document's first window scores all that it can, and each later one its last `stride` tokens.
    """
    before = np.concatenate([[0], np.cumsum(lengths - 1)])
    for document in range(int(np.searchsorted(before, positions.start, side="right")) - 1, len(lengths)):
        if before[document] >= positions.stop:
            return
        scored = max(0, positions.start - int(before[document])) + 1
        end = min(int(lengths[document]), positions.stop - int(before[document]) + 1)
        while scored < end:
            start = max(0, (scored - context_length) // stride + 1) * stride
            stop = min(end, start + context_length)
            yield Window(document, start, scored, stop)
            scored = stop
