"""What a student learns from: windows of the corpus, with the teacher's vector at each position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.texts import Texts, TextsSummary

Places = Sequence[tuple[Output, int]]

REDUCTION = Algorithm("reducing a teacher's vectors", 1)

_WINDOWS = "windows.npy"
_VECTORS = "teacher.npy"
_WITHIN_WINDOWS = "within-windows.npy"
_DIRECTIONS = "directions.npy"


@dataclass(frozen=True)
class TargetsSummary:
    windows: int


def sample_windows(packs: Sequence[Output[TextsSummary]], window: int, count: int) -> Iterator[tuple[Output, int]]:
    """Yield the starts of up to `count` windows that do not overlap, spread evenly over the packs' tokens."""
    room = np.cumsum([0, *(pack.summary.size // window for pack in packs)])
    count = min(count, int(room[-1]))
    for slot in (number * int(room[-1]) // count for number in range(count)):
        pack = int(np.searchsorted(room, slot, side="right")) - 1
        yield packs[pack], (slot - int(room[pack])) * window


def write_targets(teacher: Matcher, places: Places, window: int, attempt: Attempt) -> TargetsSummary:
    """Write the windows that start at `places`, with the teacher's whole vectors, and return how many they are."""
    windows = _windows(places, window)
    attempt.write_array(_WINDOWS, windows)
    attempt.write_array(_VECTORS, teacher.embed_windows(windows).astype(np.float16))
    return TargetsSummary(len(windows))


def write_directions(whole: Sequence[Output[TargetsSummary]], dimensions: int, attempt: Attempt) -> TargetsSummary:
    """Write the main directions of a sample of whole vectors, and the sample's own reduced targets."""
    import torch

    from spanwise.tasks.gim.matcher.losses import main_directions

    sample = Targets(whole)
    windows, vectors = sample.read(range(len(sample)))
    directions = main_directions(torch.from_numpy(vectors).flatten(0, 1), dimensions).numpy()
    attempt.write_array(_DIRECTIONS, directions)
    return _write_reduced(windows, vectors, directions, attempt)


def write_reduced_targets(
    teacher: Matcher, directions: Output, places: Places, window: int, attempt: Attempt
) -> TargetsSummary:
    """Like `write_targets`, but keep of each vector only what the two losses need."""
    windows = _windows(places, window)
    return _write_reduced(windows, teacher.embed_windows(windows), map_array(directions.local(_DIRECTIONS)), attempt)


def _windows(places: Places, window: int) -> Ints:
    return np.stack([Texts(pack).tokens[start : start + window] for pack, start in places]).astype(np.int64)


def _write_reduced(windows: Ints, vectors: Vectors, directions: Vectors, attempt: Attempt) -> TargetsSummary:
    attempt.write_array(_WINDOWS, windows)
    attempt.write_array(_VECTORS, (vectors @ directions).astype(np.float16))
    # A window's vectors span no more dimensions than it has tokens. In a basis of those, they keep their dot products.
    in_own_basis = np.asarray(np.linalg.qr(vectors.transpose(0, 2, 1), mode="r")).transpose(0, 2, 1)
    attempt.write_array(_WITHIN_WINDOWS, in_own_basis.astype(np.float16))
    return TargetsSummary(len(windows))


class Targets:
    """The windows that were written, by number, read as they are needed."""

    def __init__(self, outputs: Sequence[Output[TargetsSummary]], *, within_windows: bool = False) -> None:
        """within_windows: whether a vector will be compared only with those of its own window."""
        self._places = [(output, row) for output in outputs for row in range(output.summary.windows)]
        self._file = _WITHIN_WINDOWS if within_windows and _WITHIN_WINDOWS in outputs[0].files else _VECTORS

    def __len__(self) -> int:
        return len(self._places)

    def read(self, numbers: Sequence[int]) -> tuple[Ints, Vectors]:
        """Return (windows, length) tokens and (windows, length, dimensions) vectors."""
        places = [self._places[number] for number in numbers]
        windows, teacher = (
            np.stack([map_array(output.local(file))[row] for output, row in places]) for file in (_WINDOWS, self._file)
        )
        return windows, teacher.astype(np.float32)
