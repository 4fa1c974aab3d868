"""A saved encoding model: predicting the responses to a new story, and the passages behind a prediction."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Vectors, read_rows
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri.words import WordReading, read_words
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri import groups, matching
from spanwise.tasks.fmri.expectations import Expectations, read_sparse, write_sparse
from spanwise.tasks.fmri.features import Feature, Story, user_rows
from spanwise.tasks.fmri.fitting import WEIGHTS, Design
from spanwise.tasks.fmri.plan import INDUCTION
from spanwise.tasks.fmri.responses import read_space, write_space
from spanwise.tasks.fmri.timing import Timing

_PASSAGES = "passages.parquet"
_LOADINGS = "loadings.npy"
# Times in the wrong unit would ask for more.
_MOST_VOLUMES = 50_000

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class RecipeSummary:
    widths: list[int]  # The columns of each group.
    cutoff: float | None = None  # Of induction in `forecast`.
    lengths: list[int] | None = None  # Of the stories that induction remembers in `text`.


def write_recipe(
    design: Design, components: Output | None, matches: Output[Any] | None, attempt: Attempt
) -> RecipeSummary:
    """Write what a saved model needs beside its weights, and return its groups' widths.

    Keep all but the weights that a prediction needs. Only induction has `components` and `matches`.
    """
    write_space(read_space(design.responses[0]), attempt)
    for number, group in enumerate(design.models.main):
        for name in design.groups[group].files.keys() & {groups.PROJECTION, groups.SCALE}:
            attempt.write(f"{number}-{name}", (design.groups[group].folder / name).read_bytes())
    widths = list(map(design.width, design.models.main))
    if not (components and matches):
        return RecipeSummary(widths)
    if matches.summary.cutoff is not None:
        attempt.write(_LOADINGS, (components.folder / groups.PROJECTION).read_bytes())
        return RecipeSummary(widths, cutoff=matches.summary.cutoff)
    attempt.copy(components.folder / groups.ROWS)
    attempt.write_table(_PASSAGES, _passages(design.split.train))
    write_sparse(read_sparse(matches), attempt)
    return RecipeSummary(widths, lengths=design.split.lengths[: len(design.split.train)])


class EncodingModel:
    """One subject's model. `features` names its groups, and `setting` says whether it also reads responses.

    A story is a file of words, as `encode` takes them, with these settings:

    volumes: how many to predict. Default: up to the last word, or as many as `responses` has.
    audio_onset: when the audio starts, in seconds after the first of them does. Default: as in the training stories.
    responses: in `forecast`, the story's own, z-scored, as (volumes, voxels). Only earlier rows bear on a prediction.
    arrays: the values of each of the user's own features, by word or by volume.
    """

    def __init__(self, manifest: Manifest, features: Mapping[str, Feature], expectations: Expectations | None) -> None:
        self._details = manifest.details
        self._features = features
        self._expectations = expectations
        self._recipe = manifest.parts[0].typed(RecipeSummary)
        self._blocks = manifest.parts[1:]
        self.reference = manifest.reference
        self.subject = self._details["subject"]
        self.setting = self._details["setting"]
        self.features = self._details["features"]
        self.tr = self._details["tr"]
        self.voxels = self._details["voxels"]

    def __repr__(self) -> str:
        return f"EncodingModel({self.reference!r}, features={self.features})"

    @property
    def weights(self) -> Vectors:
        """(features, voxels): for each group in turn, all its columns at the first delay, then at the next."""
        return np.vstack([block.read_array(WEIGHTS) for block in self._blocks]).T

    def predict(self, words: PathLike, **story: Any) -> Vectors:
        """Return (volumes, voxels), in standard deviations of the response."""
        responses = story.pop("responses", None)
        arrays = story.pop("arrays", None) or {}
        new_story = self._story(words, responses, **story)
        rows = []
        for number, name in enumerate(self.features):
            if name == INDUCTION:
                rows.append(np.sum(self._induction(new_story, responses)[1], axis=0))
                continue
            if name in arrays:
                given = np.asarray(arrays[name], np.float32)
                values = user_rows(given.reshape(len(given), -1), new_story, name)
            elif name in self._features:
                values = self._features[name].values(new_story)
            else:
                raise InputError(f"{self.reference} was fitted with your own {name!r}.\nPass arrays={{{name!r}: ...}}.")
            rows.append(groups.word_rows(new_story, values, self._stored(f"{number}-{groups.PROJECTION}")))
        design = np.hstack([groups.delayed(of_group, self._details["delays"]) for of_group in rows])
        return np.hstack([design @ block.read_array(WEIGHTS).T for block in self._blocks])

    def explain(self, words: PathLike, voxel: int, volume: int, **story: Any) -> pa.Table:
        """Return the matched passages behind one prediction, largest first. They add up to induction's part of it."""
        if INDUCTION not in self.features:
            raise InputError(f"{self.reference} matches no passages.\nFit it with induction among its --features.")
        responses = story.pop("responses", None)
        new_story = self._story(words, responses, **story)
        number = self.features.index(INDUCTION)
        volumes = new_story.timing.rows
        if not (0 <= voxel < self.voxels and 0 <= volume < volumes):
            raise InputError(f"there are {self.voxels:,} voxels and {volumes} volumes.\nCount both from 0.")
        block, row = divmod(voxel, self._details["block_voxels"])
        weights = read_rows(self._blocks[block].folder / WEIGHTS, range(row, row + 1))[0]
        delays = self._details["delays"]
        weights = np.split(weights, np.cumsum(self._recipe.summary.widths))[number].reshape(len(delays), -1)
        matches, parts = self._induction(new_story, responses)
        texts = new_story.timing.passages(new_story.words)
        table = _passages([new_story]) if self.setting == "forecast" else self._recipe.read_table(_PASSAGES)
        passages = table.to_pylist()
        rows = []
        for (rank, part), (delay, at_delay) in product(enumerate(parts), zip(delays, weights, strict=True)):
            if (at := volume - delay) >= 0 and (moment := matches.moments[at, rank]) >= 0:
                source = {"contribution": float(part[at] @ at_delay), "volume": at, "text": texts[at]}
                rows.append(source | passages[moment] | {"similarity": float(matches.similarities[at, rank])})
        return pa.Table.from_pylist(sorted(rows, key=lambda row: -abs(row["contribution"])))

    def save_map(self, values: Any, stem: PathLike) -> list[str]:
        """Write a value for each voxel to `stem`, in the responses' own format, and return the files' paths."""
        if np.shape(values) != (self.voxels,):
            raise InputError(f"a map cannot have the shape {np.shape(values)}.\nPass {self.voxels:,} values.")
        encoded = read_space(self._recipe).encode(np.asarray(values, np.float32))
        files = {f"{os.fspath(stem)}{ending}": data for ending, data in encoded.items()}
        for name, data in files.items():
            Location.parse(name).write_bytes(data)
        return list(files)

    def _story(
        self, words: PathLike, responses: Any, volumes: int | None = None, audio_onset: float | None = None
    ) -> Story:
        file, *others = find_files([os.fspath(words)])
        details = self._details
        if others:
            raise InputError(f"{words} is several files.\nPass one story's.")
        read = read_words(file, WordReading(**details["reading"]), Counter())
        if read.seconds and not self.tr:
            raise InputError(f"{self.reference} does not know its TR.\nPass words by volume, as it was fitted on.")
        onset = details["audio_onset"] if audio_onset is None else audio_onset
        stated = {name: details[name] for name in ("start_time", "detrend", "high_pass") if name in details}
        timing = Timing(self.tr, onset, 0, **stated)
        beyond = np.array(read.durations or 0) / 2 / (self.tr or 1)
        last = max(int((timing.positions(read) + beyond).max()), read.last_row or 0)
        timing = replace(timing, volumes=volumes or (last + 1 if responses is None else len(responses)))
        if not 0 <= last < min(timing.volumes + details["slack"] / (self.tr or 2), _MOST_VOLUMES):
            raise InputError(
                f"the words of {file.location} end in volume {last:,}, and {timing.volumes:,} are to be predicted.\n"
                "Check volumes, audio_onset, and the unit of the times."
            )
        return Story(file.dataset, read, timing)

    def _induction(self, story: Story, responses: Any) -> tuple[matching.Matches, list[Vectors]]:
        """Return the story's matches, and what each rank of them adds to the features."""
        assert self._expectations
        keys = matching.volume_keys(story, self._expectations.values(story))
        forecast = self.setting == "forecast"
        if forecast:
            if np.shape(responses) != (story.timing.rows, self.voxels):
                remedy = f"Pass them as responses=, (volumes, {self.voxels})."
                raise InputError(f"a forecast reads the story's own responses.\n{remedy}")
            reduced = np.nan_to_num(np.asarray(responses, np.float32)) @ self._stored(_LOADINGS)
            matches = matching.earlier(keys).above(self._recipe.summary.cutoff or 0)
        else:
            reduced = self._stored(groups.ROWS)
            usable = matching.followed(self._recipe.summary.lengths or ())
            matches = matching.nearest(keys, read_sparse(self._recipe), usable, self._details["neighbours"])
        scale = self._stored(f"{self.features.index(INDUCTION)}-{groups.SCALE}")
        scale = scale * (matches.moments >= 0).sum(axis=1, keepdims=True).clip(1).astype(np.float32)
        return matches, [groups.what_followed(reduced, column, forecast) / scale for column in matches.moments.T]

    def _stored(self, name: str) -> Any:
        return self._recipe.read_array(name) if name in self._recipe.files else None


def _passages(stories: Sequence[Story]) -> pa.Table:
    rows = [(story.name, *row) for story in stories for row in enumerate(story.timing.passages(story.words))]
    return pa.table(list(map(list, zip(*rows, strict=True))), ["match_story", "match_volume", "match_text"])
