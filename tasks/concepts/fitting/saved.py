"""A saved detector: its probes, and what applying them needs to know of the calibration split.

probes.safetensors   the vectors of the chosen layers
negatives.parquet    for each tail detector, the scores of the negatives
states-L.npy         (2, width): the mean and the standard deviation of the samples' mean states at layer L

A detector that an earlier release saved has the probes alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Concept, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.negatives import describe_negatives
from spanwise.tasks.concepts.fitting.probe import write_probes
from spanwise.tasks.concepts.fitting.recipe import TAIL_DETECTORS, Choice, Choices, best_layers
from spanwise.tasks.concepts.fitting.spans import choose_spans
from spanwise.tasks.rows import rows_table

NEGATIVES = "negatives.parquet"


@dataclass(frozen=True)
class Saved:
    choices: Sequence[Choice]
    spans: Sequence[Choice] = ()  # What marks each concept's spans or patches.
    alpha: float | None = None
    samples: int = 0  # In the calibration split.


def states_file(layer: int) -> str:
    """Return the name of the file that describes the calibration samples' states at a layer."""
    return f"states-{layer}.npy"


def save_detector(
    fits: Sequence[Output[Choices]],
    calibration: Sequence[Part],
    concepts: Sequence[Concept],
    alpha: float,
    attempt: Attempt,
) -> Saved:
    """Write each detector of `fits` at its best layer."""
    choices = best_layers(choice for fit in fits for choice in fit.summary.choices)
    tails = Fitted(fits[0], [choice for choice in choices if choice.detector in TAIL_DETECTORS], concepts, fits[1:])
    layers = [Fitted(fit, fit.summary.choices, concepts).leaders() for fit in fits]
    spans = choose_spans(calibration, tails.leaders(), layers)
    write_probes(attempt, {choice.probe: tails.probes[choice.probe] for choice in (*choices, *spans)})
    if tails.choices:
        attempt.write_table(NEGATIVES, rows_table(describe_negatives(calibration, tails)))
    for layer in sorted({choice.layer for choice in tails.choices}):
        attempt.write_array(states_file(layer), _describe_states(Stream(calibration, layer, True, True)))
    return Saved(choices, spans, alpha, Stream(calibration, 0).samples)


def _describe_states(means: Stream) -> Floats:
    blocks = (block.states.double().cpu().numpy() for block in means)
    sums = [(states.sum(axis=0), (states**2).sum(axis=0)) for states in blocks]
    mean, square = np.sum(sums, axis=0) / means.samples
    return np.stack([mean, np.sqrt((square - mean**2).clip(0))])
