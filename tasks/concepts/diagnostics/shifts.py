"""Detectors away from where they were calibrated: behind an unrelated sentence, or on another data set."""

from collections.abc import Sequence
from dataclasses import replace

from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Concept, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Choice, Recipe
from spanwise.tasks.concepts.fitting.selection import choose
from spanwise.tasks.concepts.fitting.vectors import Candidates
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.concepts.inference.scoring import columns_of

RECALIBRATION = Algorithm("recalibrating a transferred detector", 0)


def score_condition(
    condition: str,
    test: Sequence[Part],
    probes: Sequence[Output],
    choices: Sequence[Choice],
    concepts: Sequence[Concept],
    seed: int,
    _: Attempt,
) -> ConceptRows:
    """Return the rows of `concept_shifts` for `choices` as they are."""
    fitted = Fitted.read(probes, choices)
    truth = Stream(test, 0).sample_labels()[:, columns_of(choices, concepts)]
    rows, _averages = Verdicts(fitted.sample_scores(test) >= fitted.cutoffs, truth).describe({}, seed)
    about = [{"concept": choice.concept, "vector": choice.vector, "detector": choice.detector} for choice in choices]
    return ConceptRows(
        shifts=[first | {"condition": condition} | second for first, second in zip(about, rows, strict=True)]
    )


def score_recalibrated(
    calibration: Sequence[Part],
    test: Sequence[Part],
    saved: Output,
    choices: Sequence[Choice],
    concepts: Sequence[Concept],
    recipe: Recipe,
    attempt: Attempt,
) -> ConceptRows:
    """Return the rows of `concept_shifts` for `choices` under new thresholds.

    Keep another data set's vectors and layers, and choose their thresholds on this one's calibration split.
    """
    probes = Fitted.read([saved], choices).probes
    renewed = []
    for choice, column in zip(choices, columns_of(choices, concepts), strict=True):
        stream = Stream(calibration, choice.layer)
        candidates = Candidates(probes[choice.probe].take([choice.column]), [column])
        detector = "superactivator" if choice.detector == "superactivator" else "sweep"
        chosen = choose(stream, stream, candidates, concepts, replace(recipe, detectors=(detector,)))
        renewed.append(replace(next(chosen), vector=choice.vector, column=choice.column))
    return score_condition("recalibrated", test, [saved], renewed, concepts, recipe.seed, attempt)
