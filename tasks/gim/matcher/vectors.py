"""Positions' vectors in the workspace, so that each is computed once."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Vectors, map_array
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.texts import Texts

FILE = "vectors.npy"

_IN_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True)
class VectorsSummary:
    runs: Sequence[tuple[int, int]]  # The positions `[start, stop)` that the array's rows are of.


def write_vectors(
    matcher: Matcher, texts: Output, runs: Sequence[tuple[int, int]], attempt: Attempt, offset: int = 0
) -> VectorsSummary:
    """Embed each run `[start, stop)` of positions from `offset` in `texts`, into one array in half precision."""
    stored = Texts(texts)
    embedded = (matcher.embed_range(stored, offset + start, offset + stop) for start, stop in runs)
    attempt.write_array(FILE, np.concatenate([vectors.astype(np.float16) for vectors in embedded]))
    return VectorsSummary(runs)


def read_vectors(outputs: Sequence[Output[VectorsSummary]], start: int, stop: int) -> Vectors:
    """Return positions `[start, stop)` from outputs of one run each. A large array is kept on disk, not in memory."""
    spans = [(output, output.summary.runs[0]) for output in outputs]
    parts = [
        map_array(output.local(FILE))[max(0, start - first) : stop - first]
        for output, (first, last) in spans
        if first < stop and start < last
    ]
    shape = stop - start, parts[0].shape[1]
    if 4 * shape[0] * shape[1] <= _IN_MEMORY_BYTES:
        return np.concatenate(parts, dtype=np.float32)
    with tempfile.TemporaryFile() as file:
        return np.concatenate(parts, out=np.memmap(file, np.float32, "w+", shape=shape))
