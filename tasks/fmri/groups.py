"""Each group of features as rows by volume, before its delays. Only training stories fit anything here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.drift import drift_regressors
from spanwise.tasks.fmri.features import VALUES, Story
from spanwise.tasks.fmri.matching import FOLLOWING, moments_file
from spanwise.tasks.fmri.plan import AUTOREGRESSION, Split
from spanwise.tasks.fmri.responses import Responses, read_voxels, standardise

ROWS = "rows.npy"
PROJECTION = "projection.npy"
SCALE = "scale.npy"

# Up to this many voxels the components are exact. Beyond, they come from a few rounds of subspace iteration.
_EXACT_VOXELS = 2048
_ROUNDS = 3
_SPARE_COMPONENTS = 20


@dataclass(frozen=True)
class GroupSummary:
    columns: int


def write_word_group(split: Split, values: Sequence[Output], dimensions: int, attempt: Attempt) -> GroupSummary:
    """Write one group of word features as rows by volume, and return its width.

    dimensions: how many principal components of the training words to keep, or 0 to leave the values as they are.
    """
    stories = list(zip(split.stories, values, strict=True))
    widths = {story.name: map_array(of_story.local(VALUES)).shape[1] for story, of_story in stories}
    narrow = min(widths, key=widths.__getitem__)
    wide = max(widths, key=widths.__getitem__)
    if widths[narrow] != widths[wide]:
        raise InputError(
            f"an array has {widths[narrow]} columns for {narrow}, but {widths[wide]} for {wide}.\nGive all the same."
        )
    projection = None
    if 0 < dimensions < widths[wide]:
        count = 0
        total = np.zeros(widths[wide])
        gram = np.zeros((widths[wide], widths[wide]))
        for of_story in (output.read_array(VALUES).astype(np.float64) for output in values[: len(split.train)]):
            count += len(of_story)
            total += of_story.sum(axis=0)
            gram += of_story.T @ of_story
        axes = _leading(gram - np.outer(total, total) / count, dimensions)
        attempt.write_array(PROJECTION, projection := np.vstack([axes, -total / count @ axes]).astype(np.float32))
    rows = [word_rows(story, of_story.read_array(VALUES), projection) for story, of_story in stories]
    return _write_rows(np.vstack(rows), attempt)


def word_rows(story: Story, values: Vectors, projection: Vectors | None) -> Vectors:
    """Return (volumes, columns) from a story's values by word, or by volume.

    Project, resample to volumes, take out the timing's drifts, and z-score within the story. The
    projection's last row is its offset.
    """
    values = values if projection is None else values @ projection[:-1] + projection[-1]
    by_word = len(values) == len(story.words.texts)
    rows = np.array(story.timing.resampler(story.words) @ values if by_word else values, np.float32)
    timing = story.timing
    standardise(rows, drift_regressors(timing.rows, timing.tr, timing.detrend, timing.high_pass))
    return rows


def write_components(
    train: Sequence[Responses], later: Sequence[Responses], count: int, attempt: Attempt
) -> GroupSummary:
    """Write the principal components of the responses to `train` and then `later`, each of unit variance on `train`."""
    voxels = train[0].summary.voxels
    if voxels <= _EXACT_VOXELS:
        basis = np.eye(voxels, dtype=np.float32)
    else:
        basis = np.random.default_rng(0).standard_normal((voxels, count + _SPARE_COMPONENTS), np.float32)
        for _ in range(_ROUNDS):
            basis = np.linalg.qr(sum(story.T @ (story @ basis) for story in map(read_voxels, train)))[0]
    projected = (read_voxels(story) @ basis for story in train)
    gram = sum(story.T.astype(np.float64) @ story for story in projected)
    loadings = (basis @ _leading(np.asarray(gram), count)).astype(np.float32)
    rows = [read_voxels(story) @ loadings for story in [*train, *later]]
    scale = _scale(np.vstack(rows[: len(train)]))
    attempt.write_array(PROJECTION, loadings / scale)
    return _write_rows(np.vstack(rows) / scale, attempt)


def write_response_group(
    split: Split, group: str, components: Output, matches: Output, forecast: bool, delays: int, attempt: Attempt
) -> GroupSummary:
    """Write induction's features, or a control's, and return their width.

    Such features are never z-scored within a story, which would tell each volume of the later ones.
    """
    reduced = components.read_array(ROWS)
    if group == AUTOREGRESSION:  # Once delayed, these are all the volumes back to three times the number of delays.
        stories = np.split(reduced, split.starts[1:-1])
        rows = np.vstack([delayed(of_story, range(0, FOLLOWING * delays, delays)) for of_story in stories])
    else:
        moments = matches.read_array(moments_file(group))
        counts = (moments >= 0).sum(axis=1, keepdims=True).clip(1)
        rows = sum(what_followed(reduced, column, forecast) for column in moments.T) / counts
    attempt.write_array(SCALE, scale := _scale(rows[: split.starts[len(split.train)]]))
    return _write_rows(rows / scale, attempt)


def what_followed(reduced: Vectors, moments: Ints, forecast: bool) -> Vectors:
    """Return the next few responses after each moment, or zeros. In `forecast` they are changes from its own."""
    later = [reduced[moments + step] - (reduced[moments] if forecast else 0) for step in range(1, FOLLOWING + 1)]
    return np.asarray(np.hstack(later) * (moments >= 0)[..., None])


def delayed(rows: Vectors, delays: Sequence[int]) -> Vectors:
    """Put copies of one story's rows side by side, each so many volumes later, with zeros before the start."""
    return np.hstack([np.pad(rows, ((delay, 0), (0, 0)))[: len(rows)] for delay in delays])


def _leading(gram: np.ndarray, count: int) -> np.ndarray:
    values, axes = np.linalg.eigh(gram)
    if not values[-1] > 1e-6:
        raise InputError("the training words, or the responses, are all the same.\nCheck the files, and --word-column.")
    return axes[:, values > 1e-9 * values[-1]][:, ::-1][:, :count]


def _scale(rows: Vectors) -> Vectors:
    spread = rows.std(axis=0, dtype=np.float64)
    return np.where(spread > 0, spread, 1).astype(np.float32)


def _write_rows(rows: np.ndarray, attempt: Attempt) -> GroupSummary:
    attempt.write_array(ROWS, rows.astype(np.float32))
    return GroupSummary(rows.shape[1])
