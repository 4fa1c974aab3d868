"""Fitting the detectors, saving them, and scoring them on the test split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.labels import Concept
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.assessment import ASSESSMENT, assess, score_shard
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import FITTING, Choices, Recipe, Vector, leading
from spanwise.tasks.concepts.fitting.saved import Saved, save_detector
from spanwise.tasks.concepts.fitting.selection import fit_layer, layer_rounds, select
from spanwise.tasks.concepts.inference import scoring
from spanwise.tasks.rows import Row, batches
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.tables import CONCEPT_PREDICTIONS, SUPERACTIVATORS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.rounds import Preparation, compute_in_rounds
from spanwise.workflows.engine.units import Unit


def fit(
    job: Job, embedding: Embedding, recipe: Recipe, detectors: Sequence[str], layers: Mapping[Vector, list[int]]
) -> list[Output[Choices]]:
    """Return the fit of each kind of vector at each of its layers. No test sample is in a key."""
    fitted = tuple(name for name in detectors if name != "prompt") or ("superactivator",)
    train = embedding.parts["train"]
    calibration = embedding.parts["calibration"]
    # Where `cls` is not the mean state, the probe of the mean state is fitted beside it. The encoder is in the key.
    beside = ("pooled",) if "cls" in fitted and "pooled" not in fitted and embedding.encoder.has_cls else ()
    units = []
    prepared = {}
    groups = 1
    for vector, of_vector in layers.items():
        asked = replace(recipe, vector=vector, detectors=fitted)
        for layer in of_vector:
            streams = Stream(train, layer), Stream(calibration, layer)
            arguments = *streams, embedding.concepts, replace(asked, detectors=fitted + beside)
            units.append(Unit(unit_key(FITTING, train, calibration, layer, asked), partial(fit_layer, *arguments)))
            groups = len(streams[0].groups())
            if groups > 1 and vector in ("linear", "mean"):  # The others are fitted on a draw, or not at all.
                prepared[units[-1].key] = _prepare(*arguments)
    return compute_in_rounds(job, "vectors", units, prepared, Needs(embedding.gpus), groups if prepared else 1)


def _prepare(train: Stream, calibration: Stream, concepts: Sequence[Concept], recipe: Recipe) -> Preparation:
    fitted = yield from layer_rounds(train, concepts, recipe)
    return partial(select, train, calibration, concepts, recipe, fitted)


def save(
    job: Job, name: str, embedding: Embedding, fits: Sequence[Output[Choices]], alpha: float, settings: Row
) -> Output[Saved]:
    """Store each detector at its best layer, with the `settings` that applying it takes, and return them."""
    calibration = embedding.parts["calibration"]
    lengths = Stream(calibration, fits[0].summary.choices[0].layer).lengths()
    details = settings | {
        "model": embedding.encoder.model.locator,
        "model_version": embedding.encoder.model.version,
        "width": embedding.encoder.width,
        "images": embedding.has_images,
        "lengths": {"mean": round(lengths.mean()), "median": float(np.median(lengths)), "longest": int(lengths.max())},
    }
    unit = Unit(unit_key(FITTING, fits, details), partial(save_detector, fits, calibration, embedding.concepts, alpha))
    outputs = job.compute("detector", [unit], job.workspace.artifacts(DETECTOR).parts(name))
    job.save_artifact(DETECTOR, name, outputs, details)
    return outputs[0]


def assess_detectors(
    job: Job, embedding: Embedding, saved: Fitted, spans: Fitted, vectors: Sequence[str], seed: int
) -> ConceptRows:
    """Score the test split, publish the predictions, and return the scores with their intervals and errors."""
    test = embedding.parts["test"]
    detectors = {vector: (saved.of_vector(vector), spans.of_vector(vector)) for vector in vectors}
    units = []
    for vector, part in product(vectors, test):
        key = unit_key(scoring.SCORING, saved.output, vector, part)
        units.append(Unit(key, partial(score_shard, part, *detectors[vector], seed)))
    scored = job.compute("concept-scores", units)
    job.publish_outputs(CONCEPT_PREDICTIONS, scored, scoring.PREDICTIONS)
    if leading(saved.choices):
        job.publish_outputs(SUPERACTIVATORS, scored, scoring.SUPERACTIVATORS)
    assessments = [
        Unit(
            unit_key(ASSESSMENT, outputs),
            partial(assess, test, outputs, *detectors[vector], embedding.has_images, seed),
        )
        for vector, outputs in zip(vectors, batches(scored, len(test)), strict=True)
    ]
    return sum((output.summary for output in job.compute("assessment", assessments)), ConceptRows())
