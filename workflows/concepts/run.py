"""`concepts`: fit a detector for each concept, score it on the test split, and save it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np

from spanwise.storage.hashing import content_key
from spanwise.storage.readers.concepts.datasets import read_dataset
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.readers.formats.tables import describe_file
from spanwise.storage.results.tables import CONCEPT_PREDICTIONS, INPUT_FILES, SUPERACTIVATORS
from spanwise.storage.workspace.artifacts import Manifest, check_name
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.assessment import assess
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.fitting.fitted import bundle
from spanwise.tasks.concepts.fitting.recipe import ALGORITHM_VERSION, KIND, Choice, Recipe, Vector, best_layers, leading
from spanwise.tasks.concepts.fitting.sae import Autoencoder, find_sae
from spanwise.tasks.concepts.fitting.selection import fit_layer
from spanwise.tasks.concepts.inference import scoring
from spanwise.workflows.concepts import data, diagnostics
from spanwise.workflows.concepts.asking import ask, resolve_chat_model
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.localising import localise
from spanwise.workflows.concepts.report import Report
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run
from spanwise.workflows.reading import count_left_out


def concepts(config: ConceptsConfig) -> Run:
    job, reading = Job("concepts", config), config.reading
    check_name(config.name)
    dataset = read_dataset(find_files(config.data, job.workspace.root), reading, job.workspace.root)
    if not dataset.has_images:  # What a mask file holds is known only once a worker has read it.
        data.concept_names(dataset.files, config.concepts)
    encoder = resolve_encoder(config.model, config.dtype, dataset.has_images, config.window, config.whole_image)
    sae = find_sae(config.sae, encoder.width, encoder.depth) if config.sae else None
    tried = encoder.choose_layers(config.layers)
    layers = {vector: [sae.layer] if sae and vector == "sae" else tried for vector in config.vectors}
    chat, source = resolve_chat_model(config, dataset.has_images), diagnostics.open_source(job, config, encoder)

    with job.running(config.name):
        job.inputs["model"] = encoder.model.reference
        job.publish(INPUT_FILES, (describe_file(file, config.encoding) for file in dataset.sources))
        files = data.inspect_images(job, dataset, reading) if dataset.has_images else dataset.files
        count_left_out(job, reading.left_out)
        files = data.make_splits(job, files, config.seed)
        found, unfit = data.find_concepts(files, data.concept_names(files, config.concepts), config.sample_labels)
        job.summary |= {
            "concepts": [concept.name for concept in found],
            "layers": sorted(set().union(*layers.values())),
        }
        needed = sorted({*job.summary["layers"], *(choice.layer for choice in source.choices)})
        embedding = data.embed(job, encoder, files, found, needed, config.gpus)

        fits = _fit(job, config, embedding, layers, sae)
        choices = best_layers(Choice(**choice) for fit in fits.values() for choice in fit.summary["choices"])
        manifest = _save(job, config, embedding, list(fits.values()), choices)
        saved, report = manifest.parts[0], Report(job, embedding, choices, unfit)
        job.summary["version"] = manifest.version
        report.add(_assess(job, config, embedding, saved, choices))
        report.add(diagnostics.describe_layers(job, config, embedding, fits, choices))
        report.add(diagnostics.measure_shifts(job, config, embedding, saved, choices, source))
        report.add([ask(job, config, embedding, chat)] if chat else [])
        report.add(localise(job, config, embedding, saved, choices))
        report.publish(config.vectors[0])
    return job.result()


def _fit(
    job: Job, config: ConceptsConfig, embedding: Embedding, layers: Mapping[Vector, list[int]], sae: Autoencoder | None
) -> dict[tuple[str, int], Output]:
    """Fit each kind of vector at each of its layers. Only the train and calibration splits are in the key."""
    detectors = tuple(name for name in config.detectors if name != "prompt") or ("superactivator",)
    units, parts = dict[tuple[str, int], Unit](), (embedding.parts["train"], embedding.parts["calibration"])
    for vector, layer in ((vector, layer) for vector, own in layers.items() for layer in own):
        recipe = Recipe(vector, detectors, **config.fitting, sae=sae)
        key = content_key(ALGORITHM_VERSION, embedding.key("train"), embedding.key("calibration"), layer, recipe.key)
        units[vector, layer] = Unit(key, partial(fit_layer, *parts, layer, embedding.concepts, recipe))
    return dict(zip(units, job.compute("vectors", list(units.values()), gpus=config.gpus), strict=True))


def _save(
    job: Job, config: ConceptsConfig, embedding: Embedding, fits: Sequence[Output], choices: Sequence[Choice]
) -> Manifest:
    encoder, detectors = embedding.encoder, job.workspace.artifacts(KIND)
    lengths = Stream(embedding.parts["calibration"], choices[0].layer).lengths()
    details = {
        "model": encoder.model.locator,
        "model_version": encoder.model.version,
        "dtype": config.dtype,
        "width": encoder.width,
        "images": embedding.has_images,
        "window": config.window,
        "whole_image": config.whole_image,
        "vectors": config.vectors,
        "lengths": {"mean": round(lengths.mean()), "median": float(np.median(lengths)), "longest": int(lengths.max())},
    }
    unit = Unit(content_key(ALGORITHM_VERSION, [fit.key for fit in fits], details), partial(bundle, fits, choices))
    return detectors.publish(config.name, job.compute("detector", [unit], detectors.parts(config.name)), details)


def _assess(
    job: Job, config: ConceptsConfig, embedding: Embedding, saved: Output, choices: Sequence[Choice]
) -> list[Output]:
    test, own = embedding.parts["test"], {v: [c for c in choices if c.vector == v] for v in config.vectors}
    shared = {vector: ([saved], own[vector], embedding.concepts, config.seed) for vector in own}
    units = [
        Unit(content_key(saved.key, vector, part.labels.key), partial(scoring.score_part, part, *shared[vector]))
        for vector, part in product(own, test)
    ]
    scored = job.compute("concept-scores", units)
    job.publish_outputs(CONCEPT_PREDICTIONS, scored, scoring.PREDICTIONS)
    if leading(choices):
        job.publish_outputs(SUPERACTIVATORS, scored, scoring.SUPERACTIVATORS)
    by_vector = {vector: scored[number * len(test) :][: len(test)] for number, vector in enumerate(own)}
    units = [
        Unit(content_key([output.key for output in outputs]), partial(assess, test, outputs, *shared[vector]))
        for vector, outputs in by_vector.items()
    ]
    return job.compute("assessment", units)
