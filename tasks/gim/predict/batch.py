"""A batch: some windows of text, and the positions in them that are to be predicted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.gim.predict.windows import Window

_VERBATIM_TOKENS = 16, 50


@dataclass(frozen=True)
class Batch:
    """Its arrays have one entry for each scored position, window after window."""

    windows: Sequence[Window]
    texts: Sequence[Ints]  # The tokens of each window.
    vectors: Callable[[Window], Vectors] | None  # The embeddings of all a window's tokens but the last.

    def __iter__(self) -> Iterator[tuple[Window, Ints]]:
        return zip(self.windows, self.texts, strict=True)

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def positions(self) -> Ints:
        """Each position's place in its document."""
        return np.concatenate([np.arange(window.scored, window.stop) for window in self.windows])

    @cached_property
    def targets(self) -> Ints:
        """The token at each position."""
        return np.concatenate([text[window.scored - window.start :] for window, text in self])

    @cached_property
    def starts(self) -> Ints:
        """Where each position's window starts in the document."""
        return self._spread([window.start for window in self.windows])

    @cached_property
    def documents(self) -> Ints:
        """The number of each position's document."""
        return self._spread([window.document for window in self.windows])

    def starting_earlier(self, positions: int) -> Batch:
        """Return the batch in which each window also scores so many positions before its own, if it has them."""
        longer = [replace(window, scored=max(window.start + 1, window.scored - positions)) for window in self.windows]
        return replace(self, windows=longer)

    def verbatim(self, corpus_lengths: Ints) -> int:
        """Count the positions after a long corpus match, or after one that is the whole of a shorter context."""
        return int((corpus_lengths >= np.clip(self.positions - self.starts, *_VERBATIM_TOKENS)).sum())

    def joined(self, end_of_text: int) -> tuple[Ints, Ints]:
        """Return the windows as one text, with end-of-text tokens between them, and the positions within that."""
        offsets = np.cumsum([0, *(len(text) + 1 for text in self.texts[:-1])])
        text = np.concatenate([part for tokens in self.texts for part in (tokens, [end_of_text])])
        return text, self._spread(offsets.tolist()) + self.positions - self.starts

    def _spread(self, values: list[int]) -> Ints:
        return np.repeat(values, [window.stop - window.scored for window in self.windows])
