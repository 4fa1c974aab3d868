"""Detectors away from where they were calibrated: behind an unrelated sentence, or on another data set."""

from collections.abc import Sequence
from dataclasses import replace

from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.datasets.labels import Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Recipe
from spanwise.tasks.concepts.fitting.selection import choose
from spanwise.tasks.concepts.fitting.vectors import Candidates
from spanwise.tasks.concepts.inference.metrics import Verdicts

RECALIBRATION = Algorithm("recalibrating a transferred detector", 0)


def score_condition(condition: str, test: Sequence[Part], fitted: Fitted, seed: int, _: Attempt) -> ConceptRows:
    """Return the rows of `concept_shifts` for detectors as they are."""
    scores = fitted.sample_scores(test)
    rows = Verdicts(scores >= fitted.cutoffs, fitted.sample_labels(test), scores).describe({}, seed)[0]
    about = [choice.row("detector") | {"condition": condition} for choice in fitted.choices]
    return ConceptRows(shifts=[first | second for first, second in zip(about, rows, strict=True)])


def score_recalibrated(
    calibration: Sequence[Part], test: Sequence[Part], fitted: Fitted, recipe: Recipe, attempt: Attempt
) -> ConceptRows:
    """Return the rows of `concept_shifts` for detectors under new thresholds.

    Keep another data set's vectors and layers, and choose their thresholds on this one's calibration split.
    """
    renewed = []
    for choice, column in zip(fitted.choices, fitted.columns, strict=True):
        stream = Stream(calibration, choice.layer)
        candidates = Candidates(fitted.probe_of(choice), [column])
        detector = "superactivator" if choice.detector == "superactivator" else "sweep"
        chosen = choose(stream, stream, candidates, fitted.concepts, replace(recipe, detectors=(detector,)))
        renewed.append(replace(next(chosen), vector=choice.vector, column=choice.column))
    return score_condition("recalibrated", test, replace(fitted, choices=renewed), recipe.seed, attempt)
