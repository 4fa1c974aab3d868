"""Fitting the detectors, saving them, and scoring them on the test split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.labels import Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.assessment import ASSESSMENT, assess
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import Fitted, bundle
from spanwise.tasks.concepts.fitting.recipe import FITTING, Choices, Recipe, Vector, best_layers, leading
from spanwise.tasks.concepts.fitting.selection import fit_layer
from spanwise.tasks.concepts.inference import scoring
from spanwise.tasks.rows import Row, batches
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.tables import CONCEPT_PREDICTIONS, SUPERACTIVATORS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit


def fit(
    job: Job, embedding: Embedding, recipe: Recipe, detectors: Sequence[str], layers: Mapping[Vector, list[int]]
) -> list[Output[Choices]]:
    """Return the fit of each kind of vector at each of its layers. No test sample is in a key."""
    fitted = tuple(name for name in detectors if name != "prompt") or ("superactivator",)
    train = embedding.parts["train"]
    calibration = embedding.parts["calibration"]
    units = []
    for vector, of_vector in layers.items():
        whole = replace(recipe, vector=vector, detectors=fitted)
        for layer in of_vector:
            work = partial(fit_layer, Stream(train, layer), Stream(calibration, layer), embedding.concepts, whole)
            units.append(Unit(unit_key(FITTING, train, calibration, layer, whole), work))
    return job.compute("vectors", units, gpus=embedding.gpus)


def save(job: Job, name: str, embedding: Embedding, fits: Sequence[Output[Choices]], settings: Row) -> Fitted:
    """Store each detector at its best layer, with the `settings` that applying it takes, and return them."""
    choices = best_layers(choice for fit in fits for choice in fit.summary.choices)
    lengths = Stream(embedding.parts["calibration"], choices[0].layer).lengths()
    details = settings | {
        "model": embedding.encoder.model.locator,
        "model_version": embedding.encoder.model.version,
        "width": embedding.encoder.width,
        "images": embedding.has_images,
        "lengths": {"mean": round(lengths.mean()), "median": float(np.median(lengths)), "longest": int(lengths.max())},
    }
    unit = Unit(unit_key(FITTING, fits, details), partial(bundle, fits, choices))
    outputs = job.compute("detector", [unit], job.workspace.artifacts(DETECTOR).parts(name))
    job.save_artifact(DETECTOR, name, outputs, details)
    return Fitted(outputs[0], choices, embedding.concepts)


def assess_detectors(job: Job, test: Sequence[Part], saved: Fitted, vectors: Sequence[str], seed: int) -> ConceptRows:
    """Score the test split, publish the predictions, and return the scores with their intervals and errors."""
    units = []
    for vector, part in product(vectors, test):
        key = unit_key(scoring.SCORING, saved.output, vector, part)
        units.append(Unit(key, partial(scoring.score_part, part, saved.of_vector(vector), seed)))
    scored = job.compute("concept-scores", units)
    job.publish_outputs(CONCEPT_PREDICTIONS, scored, scoring.PREDICTIONS)
    if leading(saved.choices):
        job.publish_outputs(SUPERACTIVATORS, scored, scoring.SUPERACTIVATORS)
    assessments = [
        Unit(unit_key(ASSESSMENT, outputs), partial(assess, test, outputs, saved.of_vector(vector), seed))
        for vector, outputs in zip(vectors, batches(scored, len(test)), strict=True)
    ]
    return sum((output.summary for output in job.compute("assessment", assessments)), ConceptRows())
