"""The induction matcher of the GIM paper's released code, with the controls that show what it reads.

It keeps its gap between words, before their similarities are resampled to volumes. The most recent words that a volume
may match are then out of reach of the words in the window's earlier negative lobe, so they win whenever words look
alike. Most do, since every word without an exact match has the same vector.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from spanwise.storage.filesystem.arrays import Vectors
from spanwise.storage.readers.fmri.words import Words
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.expectations import read_sparse
from spanwise.tasks.fmri.features import Story
from spanwise.tasks.fmri.matching import FOLLOWING, GAP, WEAKEST, Matches, MatchesSummary, write_matches
from spanwise.tasks.fmri.plan import NO_TEXT, SHUFFLED_WORDS, Split
from spanwise.tasks.fmri.timing import Timing


def match_as_released(
    split: Split, expected: Sequence[Output], shuffled: Sequence[Output], attempt: Attempt
) -> MatchesSummary:
    """Write each volume's match from the words, from the `shuffled` words, and with all words alike."""

    def matched(vectors: Sequence[Vectors]) -> Matches:
        stories = zip(split.stories, vectors, split.starts, strict=False)
        return Matches.join([best_earlier_words(story, own).from_row(start) for story, own, start in stories])

    real, control = ([centred(read_sparse(each)) for each in outputs] for outputs in (expected, shuffled))
    alike = [np.ones((len(vectors), 1), np.float32) for vectors in real]
    controls = {SHUFFLED_WORDS: matched(control).moments[:, 0], NO_TEXT: matched(alike).moments[:, 0]}
    write_matches(matched(real), controls, attempt)
    return MatchesSummary()


def centred(expectations: sparse.csr_array) -> Vectors:
    """Return (words, tokens): a story's next-token probabilities, less their mean.

    The released code takes up to 1,000 principal components, which for a story's few tokens changes no cosine.
    """
    values = expectations[:, np.unique(expectations.indices)].toarray()
    values /= values.sum(axis=1, keepdims=True).clip(1e-30)
    return np.asarray(values - values.mean(axis=0))


def best_earlier_words(story: Story, vectors: Vectors) -> Matches:
    """Return, for each volume, that of the earlier word that is most like its words. The story's weakest have none.

    vectors: (words, any width), to compare by cosine.
    """
    timing, words = _in_seconds(story)
    volumes = np.floor(timing.positions(words)).astype(int)
    # As in the released code, a word may match nothing if the last volume of its gap is silent.
    may_match = (volumes <= volumes[:, None] - GAP) & np.isin(volumes - GAP + 1, volumes)[:, None]
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    by_volume = (timing.resampler(words) @ np.where(may_match, units @ units.T, 0)).round(5)
    similarities = by_volume.max(axis=1, keepdims=True)
    moments = volumes[by_volume.argmax(axis=1, keepdims=True)]
    is_followed = (moments >= 0) & (moments + FOLLOWING < timing.rows)
    return Matches(np.where(is_followed, moments, -1), similarities).above(np.quantile(similarities, WEAKEST))


def _in_seconds(story: Story) -> tuple[Timing, Words]:
    """Words that are known only by volume are spread evenly over it, since the method needs a time for each."""
    if story.words.rows is None:
        return story.timing, story.words
    rows = np.array(story.words.rows)
    first, after = (np.searchsorted(rows, rows, side) for side in ("left", "right"))
    times = rows + (np.arange(len(rows)) - first + 0.5) / (after - first)
    return replace(story.timing, tr=1, audio_onset=0), Words(story.words.texts, tuple(times.tolist()))
