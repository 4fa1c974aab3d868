"""Fitting the detectors, saving them, and scoring them on the test split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.assessment import ASSESSMENT, assess
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import bundle
from spanwise.tasks.concepts.fitting.recipe import FITTING, Choice, Choices, Recipe, Vector, best_layers, leading
from spanwise.tasks.concepts.fitting.selection import fit_layer
from spanwise.tasks.concepts.inference import scoring
from spanwise.tasks.rows import Row
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.tables import CONCEPT_PREDICTIONS, SUPERACTIVATORS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit


@dataclass(frozen=True)
class Saved:
    """One version of a detector, with those of its choices that are in use."""

    reference: str
    output: Output
    choices: Sequence[Choice]

    @property
    def version(self) -> str:
        """The detector's version, without its name."""
        return self.reference.partition("@")[2]


def fit(
    job: Job, embedding: Embedding, recipe: Recipe, detectors: Sequence[str], layers: Mapping[Vector, list[int]]
) -> list[Output[Choices]]:
    """Return the fit of each kind of vector at each of its layers. No test sample is in a key."""
    fitted = tuple(name for name in detectors if name != "prompt") or ("superactivator",)
    parts = embedding.parts["train"], embedding.parts["calibration"]
    units = []
    for vector, of_vector in layers.items():
        whole = replace(recipe, vector=vector, detectors=fitted)
        for layer in of_vector:
            work = partial(fit_layer, *parts, layer, embedding.concepts, whole)
            units.append(Unit(unit_key(FITTING, *parts, layer, whole), work))
    return job.compute("vectors", units, gpus=embedding.gpus)


def save(job: Job, name: str, embedding: Embedding, fits: Sequence[Output[Choices]], settings: Row) -> Saved:
    """Store each detector at its best layer, with the `settings` that applying it takes, and return that version."""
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
    return Saved(job.save_artifact(DETECTOR, name, outputs, details).reference, outputs[0], choices)


def assess_detectors(job: Job, embedding: Embedding, saved: Saved, vectors: Sequence[str], seed: int) -> ConceptRows:
    """Score the test split, publish the predictions, and return the scores with their intervals and errors."""
    test = embedding.parts["test"]
    choices = {vector: [choice for choice in saved.choices if choice.vector == vector] for vector in vectors}
    shared = {vector: ([saved.output], choices[vector], embedding.concepts, seed) for vector in vectors}
    units = [
        Unit(unit_key(scoring.SCORING, saved.output, vector, part), partial(scoring.score_part, part, *shared[vector]))
        for vector, part in product(vectors, test)
    ]
    scored = job.compute("concept-scores", units)
    job.publish_outputs(CONCEPT_PREDICTIONS, scored, scoring.PREDICTIONS)
    if leading(saved.choices):
        job.publish_outputs(SUPERACTIVATORS, scored, scoring.SUPERACTIVATORS)
    by_vector = {vector: scored[number * len(test) :][: len(test)] for number, vector in enumerate(vectors)}
    assessments = [
        Unit(unit_key(ASSESSMENT, outputs), partial(assess, test, outputs, *shared[vector]))
        for vector, outputs in by_vector.items()
    ]
    return sum((output.summary for output in job.compute("assessment", assessments)), ConceptRows())
