"""What a student learns from: windows of the corpus, with the teacher's vector at each position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.texts import Texts, TextsSummary

Places = Sequence[tuple[Output, int]]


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
    """Write the windows that start at `places`, with the teacher's vectors, and return how many they are."""
    windows = np.stack([Texts(pack).tokens[start : start + window] for pack, start in places]).astype(np.int64)
    attempt.write_array("windows.npy", windows)
    attempt.write_array("teacher.npy", teacher.embed_windows(windows).astype(np.float16))
    return TargetsSummary(len(windows))


class Targets:
    """The windows that `write_targets` wrote, by number, read as they are needed."""

    def __init__(self, outputs: Sequence[Output[TargetsSummary]]) -> None:
        self._places = [(output, row) for output in outputs for row in range(output.summary.windows)]

    def __len__(self) -> int:
        return len(self._places)

    def read(self, numbers: Sequence[int]) -> tuple[Ints, Vectors]:
        """Return (windows, length) tokens and (windows, length, sketch size) vectors."""
        places = [self._places[number] for number in numbers]
        windows, teacher = (
            np.stack([map_array(output.local(file))[row] for output, row in places])
            for file in ("windows.npy", "teacher.npy")
        )
        return windows, teacher.astype(np.float32)
