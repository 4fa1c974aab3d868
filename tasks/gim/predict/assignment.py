"""The part of a data set that one unit predicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Vectors
from spanwise.storage.keys import keyed
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher.vectors import VectorsSummary, read_vectors
from spanwise.tasks.gim.ngram.texts import Texts
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.windows import Window, windows


@keyed("dataset pack texts vectors start stop context_length stride block")
@dataclass(frozen=True)
class Assignment:
    """Positions `[start, stop)` of one pack of a data set's texts."""

    dataset: str
    pack: int
    texts: Output
    vectors: Sequence[Output[VectorsSummary]]  # The pack's embeddings, if there is a matcher.
    start: int
    stop: int
    context_length: int
    stride: int
    block: int  # The positions that the bootstrap resamples together.

    def batch(self) -> Batch:
        """Return the windows that score these positions, with their tokens."""
        texts = Texts(self.texts)
        covering = list(
            windows(np.diff(texts.starts) - 1, self.context_length, self.stride, range(self.start, self.stop))
        )
        tokens = [
            texts.document_tokens(window.document)[window.start : window.stop].astype(np.int64) for window in covering
        ]

        def vectors(window: Window) -> Vectors:
            offset = int(texts.starts[window.document])
            return read_vectors(self.vectors, offset + window.start, offset + window.stop - 1)

        return Batch(covering, tokens, vectors if self.vectors else None)
