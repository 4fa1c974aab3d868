"""Applying every chosen detector to one shard's test samples."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.datasets.labels import TOKENS, UNKNOWN, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Choice
from spanwise.tasks.concepts.fitting.thresholds import Scores
from spanwise.tasks.concepts.inference.columns import place_columns
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.rows import Row

SCORING = Algorithm("scoring test samples", 1)

SCORES = "scores.npy"
SIZES = "sizes.npy"
OVERLAPS = "overlaps.npy"
PREDICTIONS = "predictions.parquet"
SUPERACTIVATORS = "superactivators.parquet"
SINKS = "sinks.parquet"

# A token's norm, as a multiple of the median in its sample. Sinks and registers stand far above it.
_NORM_BOUNDS = (0.8, 1.25, 2, 5)
_NORMS = ("below 0.8", "0.8 to 1.25", "1.25 to 2", "2 to 5", "5 or more")
_TEXT_POSITIONS = ("first", "early", "middle", "late", "last")
_IMAGE_POSITIONS = ("interior", "edge", "corner")


def score_part(part: Part, fitted: Fitted, seed: int, attempt: Attempt) -> None:
    """Write each sample's verdicts, its SuperActivators, and the counts that the diagnostics add up."""
    scores = fitted.sample_scores([part], seed)
    ids = Stream([part], 0).about()["id"]
    about = [choice.row("detector", "threshold") for choice in fitted.choices]
    write_predictions(attempt, ids, about, scores, Verdicts(scores >= fitted.cutoffs, fitted.sample_labels([part])))
    if (leaders := fitted.leaders()).choices:
        _write_tokens(part, leaders, attempt)


def write_predictions(attempt: Attempt, ids: Any, about: Sequence[Row], scores: Scores, verdicts: Verdicts) -> None:
    """Write `scores` (samples, columns), and a row for each known label. `about` describes each column."""
    samples, columns = np.nonzero(verdicts.labels != UNKNOWN)
    table = pa.Table.from_pylist(about).take(columns).add_column(0, "document", ids.take(samples))
    for name, values in {"score": scores, "detected": verdicts.detected, "label": verdicts.labels == 1}.items():
        table = table.append_column(name, pa.array(values[samples, columns]))
    attempt.write_array(SCORES, scores)
    attempt.write_table(PREDICTIONS, table)


def _write_tokens(part: Part, leaders: Fitted, attempt: Attempt) -> None:
    choices = leaders.choices
    stream = Stream([part], leaders.choices[0].layer)
    lengths = stream.lengths()
    places = stream.places()
    about = stream.about()
    owners = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum(lengths) - lengths
    truth = part.labels.read_array(TOKENS)[:, leaders.columns]
    scores = np.empty(truth.shape, np.float32)
    norms = np.empty(truth.shape, np.int8)
    for numbers, probe in leaders.by_probe():
        blocks = Stream([part], choices[numbers[0]].layer)
        by_block = [(probe.of_block(block).cpu(), block.norms.cpu()) for block in blocks]
        scores[:, numbers], length = (np.concatenate(each) for each in zip(*by_block, strict=True))
        medians = np.array([np.median(each) for each in np.split(length, starts[1:])])
        norms[:, numbers] = np.digitize(length / medians[owners, None].clip(1e-30), _NORM_BOUNDS)
    fired = scores >= leaders.cutoffs

    tokens, columns = np.nonzero(fired)
    contents = about["content"].to_pylist()
    located = np.array([leaders.concepts[number].located for number in leaders.columns])
    described = {name: pa.array([getattr(c, name) for c in choices]) for name in ("concept", "vector", "threshold")}
    unlabelled = (truth[tokens, columns] == UNKNOWN) | ~located[columns]
    table = {"document": about["id"].take(owners[tokens]), "token": tokens - starts[owners[tokens]]}
    table |= {name: values.take(columns) for name, values in described.items()}
    table |= {"score": scores[tokens, columns], "label": pa.array(truth[tokens, columns] == 1, mask=unlabelled)}
    table |= place_columns(places[tokens], [contents[owner] for owner in owners[tokens]])
    attempt.write_table(SUPERACTIVATORS, pa.table(table))
    positions = _positions(places, starts, owners)
    attempt.write_table(SINKS, pa.Table.from_pylist(list(_sinks(choices, fired, norms, *positions))))
    attempt.write_array(SIZES, np.add.reduceat(truth == 1, starts, dtype=np.int32))
    attempt.write_array(OVERLAPS, np.array([each.T @ each for each in (fired * 1.0, (truth == 1) * 1.0)]))


def _positions(places: Ints, starts: Ints, owners: Ints) -> tuple[Ints, Sequence[str]]:
    """Return each token's bucket, and the buckets' names."""
    if places.shape[1] == 4:
        low, high = (extreme.reduceat(places, starts)[owners] for extreme in (np.minimum, np.maximum))
        at_border = (places[:, :2] == low[:, :2]) | (places[:, 2:] == high[:, 2:])
        return at_border.sum(axis=1), _IMAGE_POSITIONS
    at = np.arange(len(owners)) - starts[owners]
    length = np.bincount(owners)[owners]
    return np.select([at == 0, at == length - 1], [0, 4], 1 + 3 * at // length), _TEXT_POSITIONS


def _sinks(
    choices: Sequence[Choice], fired: np.ndarray, norms: np.ndarray, positions: Ints, named: Sequence[str]
) -> Iterator[Row]:
    for column, choice in enumerate(choices):
        for measure, buckets, names in (("position", positions, named), ("norm", norms[:, column], _NORMS)):
            of_fired = np.bincount(buckets[fired[:, column]], minlength=len(names)).tolist()
            of_all = np.bincount(buckets, minlength=len(names)).tolist()
            for name, superactivators, tokens in zip(names, of_fired, of_all, strict=True):
                counts = {"superactivators": superactivators, "tokens": tokens}
                yield choice.row() | {"measure": measure, "bucket": name} | counts
