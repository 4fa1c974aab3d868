"""For each volume, the moments at which GIM expected the same. Only words are read here, and never a response.

Moments are rows of all the stories, one after another, and -1 is none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.expectations import read_sparse, unit_rows, write_sparse
from spanwise.tasks.fmri.features import Story
from spanwise.tasks.fmri.plan import INDUCTION, Split

SIMILARITIES = "similarities.npy"

# The responses that follow a moment: this many volumes. The gap keeps them all in the past.
FOLLOWING = 3
GAP = 4
WEAKEST = 0.2


@dataclass(frozen=True)
class Matches:
    moments: Ints  # (rows, neighbours)
    similarities: Vectors

    def from_row(self, start: int) -> "Matches":
        """Return the matches within one story as rows of all, where that story begins at `start`."""
        return Matches(np.where(self.moments < 0, -1, self.moments + start), self.similarities)

    def above(self, cutoff: float) -> "Matches":
        """Return the same, with no moment where the similarity is below `cutoff`."""
        return Matches(np.where(self.similarities < cutoff, -1, self.moments), self.similarities)

    @staticmethod
    def join(parts: Sequence["Matches"]) -> "Matches":
        """Return the rows of `parts`, one after the other."""
        return Matches(np.vstack([part.moments for part in parts]), np.vstack([part.similarities for part in parts]))


@dataclass(frozen=True)
class MatchesSummary:
    cutoff: float | None = None  # In `forecast`, the least similarity that counts as a match.


def moments_file(group: str) -> str:
    """Return the name of the file with a group's matched moments."""
    return f"moments-{group}.npy"


def volume_keys(story: Story, by_word: sparse.csr_array) -> sparse.csr_array:
    """Return (volumes, vocabulary) at unit length, from each word's expectations.

    Resampling both sides of the words' cosines is the same as resampling their vectors, which is far less work.
    """
    return unit_rows(story.timing.resampler(story.words) @ by_word)


def nearest(keys: sparse.csr_array, memory: sparse.csc_array, allowed: NDArray[np.bool_], count: int) -> Matches:
    """Return the `count` rows of `memory` most like each key, best first, among those `allowed` that share anything."""
    used = np.unique(keys.indices)
    similarity = np.where(allowed, keys[:, used].toarray() @ memory[:, used].toarray().T, 0).round(5)
    if count == 1:  # Of equals, the latest.
        best = similarity.shape[1] - 1 - similarity[:, ::-1].argmax(axis=1, keepdims=True)
    else:
        best = np.argpartition(-similarity, min(count, similarity.shape[1]) - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(similarity, best, 1), axis=1, kind="stable"), 1)
    similarities = np.take_along_axis(similarity, best, 1)
    return Matches(np.where(similarities > 0, best, -1), similarities)


def earlier(keys: sparse.csr_array) -> Matches:
    """Return each volume's best match at least `GAP` volumes before it."""
    return nearest(keys, keys.tocsc(), np.tri(keys.shape[0], k=-GAP, dtype=bool), 1)


def followed(lengths: Sequence[int]) -> NDArray[np.bool_]:
    """Return which rows of these stories have enough volumes after them."""
    return np.concatenate([np.arange(length) < length - FOLLOWING for length in lengths])


def match_training_stories(
    split: Split, expected: Sequence[Output], neighbours: int, attempt: Attempt
) -> MatchesSummary:
    """Write each volume's nearest moments in the training stories.

    The setting `text`. A training story draws on no story of its own fold, and a test story on all of them.
    """
    keys = [volume_keys(story, read_sparse(of_story)) for story, of_story in zip(split.stories, expected, strict=True)]
    memory = sparse.vstack(keys[: len(split.train)], "csc")
    folds = split.row_folds()
    usable = followed(split.lengths[: len(split.train)])
    parts = []
    for of_story, start in zip(keys, split.starts, strict=False):
        own_fold = folds[start] if start < len(folds) else -1
        parts.append(nearest(of_story, memory, usable & (folds != own_fold), neighbours))
    write_sparse(memory, attempt)
    write_matches(Matches.join(parts), {}, attempt)
    return MatchesSummary()


def match_earlier_moments(split: Split, expected: Sequence[Output], seed: int, attempt: Attempt) -> MatchesSummary:
    """Write each volume's best earlier moment in its own story, and return the cut-off for a match.

    The setting `forecast`, and its controls. Those of chance are silent wherever the real match is.
    """

    def strongest(by_word: Sequence[sparse.csr_array]) -> tuple[Matches, float]:
        of_story = [earlier(volume_keys(story, each)) for story, each in zip(split.stories, by_word, strict=True)]
        trained = np.concatenate([each.similarities[GAP:] for each in of_story[: len(split.train)]])
        cutoff = float(np.quantile(trained, WEAKEST))
        placed = [each.from_row(start) for each, start in zip(of_story, split.starts, strict=False)]
        return Matches.join(placed).above(cutoff), cutoff

    real, cutoff = strongest([read_sparse(output) for output in expected])
    rows = np.arange(len(real.moments))
    matched = real.moments[:, 0] >= 0
    since = rows - np.repeat(split.starts[:-1], split.lengths)
    lags = rows - real.moments[:, 0]
    uniform = np.zeros_like(rows)
    like = np.zeros_like(rows)
    for story, start in zip(split.stories, split.starts, strict=False):
        random = np.random.default_rng([seed, crc32(story.name.encode())])
        of_story = start + np.flatnonzero(matched[start : start + story.timing.rows])
        pool = np.sort(lags[of_story])
        uniform[of_story] = random.integers(GAP, since[of_story] + 1)
        like[of_story] = pool[random.integers(np.searchsorted(pool, since[of_story], side="right"))]
    controls = {
        "fixed-lag": np.where(since >= GAP, rows - GAP, -1),
        "lag-matched": np.where(matched, rows - like, -1),
        "uniform": np.where(matched, rows - uniform, -1),
        "ngram": strongest([_ngrams(story.words.texts) for story in split.stories])[0].moments[:, 0],
    }
    write_matches(real, controls, attempt)
    return MatchesSummary(cutoff)


def write_matches(real: Matches, controls: Mapping[str, Ints], attempt: Attempt) -> None:
    """Write induction's matches, and each control's one moment for every row."""
    attempt.write_array(moments_file(INDUCTION), real.moments)
    attempt.write_array(SIMILARITIES, real.similarities)
    for name, moments in controls.items():
        attempt.write_array(moments_file(name), moments[:, None])


def _ngrams(words: Sequence[str]) -> sparse.csr_array:
    """Return (words, n-grams), with the one, two and three words that end with each."""
    grams = [(at, " ".join(words[at - back : at + 1])) for at in range(len(words)) for back in range(min(3, at + 1))]
    _, columns = np.unique([gram for _, gram in grams], return_inverse=True)
    return sparse.csr_array((np.ones(len(grams), np.float32), ([at for at, _ in grams], columns)))
