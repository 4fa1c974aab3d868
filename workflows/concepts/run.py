"""The stages of `concepts`, in order. Only this module reads the config: each stage is handed the values it needs."""

from typing import get_args

from spanwise.storage.readers.concepts.datasets import read_dataset
from spanwise.storage.readers.concepts.sample import SPLITS, Reading
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.artifacts import check_name, version_of
from spanwise.tasks.concepts.diagnostics.localisation import Explainers
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.fitting.recipe import Explainer, Recipe
from spanwise.tasks.concepts.fitting.sae import find_sae
from spanwise.tasks.concepts.inference.prompt import resolve_chat_model
from spanwise.workflows.concepts import data, diagnostics, fitting, prompting
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.report import report
from spanwise.workflows.concepts.tables import ConceptsSummary
from spanwise.workflows.engine.job import Job


def concepts(job: Job, config: ConceptsConfig) -> ConceptsSummary:
    """Fit and save the detectors, and return their scores on the test split."""
    check_name(config.name)
    reading = config.fill(Reading, label_columns=tuple(config.label_columns), warn=job.warn, report=job.report_input)
    dataset = read_dataset(job.find_files(config.data), reading, job.workspace.root)
    if not dataset.has_images:  # What a mask file holds is known only once a worker has read it.
        data.concept_names(dataset.files, config.concepts)
    encoder = resolve_encoder(config.model, config.dtype, dataset.has_images, config.window, config.whole_image)
    sae = find_sae(config.sae, encoder.width, encoder.depth) if config.sae else None
    tried = encoder.choose_layers(config.layers)
    layers = {vector: [sae.layer] if sae and vector == "sae" else tried for vector in config.vectors}
    chat = resolve_chat_model(config.prompt_model, config.dtype, dataset.has_images) if config.prompt_model else None
    transferred = diagnostics.open_transferred(job, config.transfer, encoder.model) if config.transfer else None

    job.start(config.name)
    job.inputs["model"] = encoder.model.reference
    job.publish(INPUT_FILES, (describe_file(file, config.encoding) for file in dataset.sources))
    files = data.inspect_images(job, dataset, reading) if dataset.has_images else dataset.files
    job.leave_out(reading.left_out)
    files = data.make_splits(job, files, config.seed)
    fittable, unfit = data.find_concepts(files, data.concept_names(files, config.concepts), config.sample_labels)
    fitted_layers = sorted({layer for of_vector in layers.values() for layer in of_vector})
    needed = sorted({*fitted_layers, *(choice.layer for choice in (transferred.choices if transferred else ()))})
    embedding = data.embed(job, encoder, files, fittable, needed, config.gpus)

    sparsities = tuple(sorted(config.sparsities))
    recipe = Recipe("", (), sparsities, config.alpha, config.penalty, config.clusters, config.seed, sae)
    fits = fitting.fit(job, embedding, recipe, config.detectors, layers)
    settings = config.model_dump(include={"dtype", "window", "whole_image", "vectors"})
    saved = fitting.save(job, config.name, embedding, fits, settings)
    leaders = saved.leaders()
    vector = config.vectors[0]

    rows = fitting.assess_detectors(job, embedding.parts["test"], saved, config.vectors, config.seed)
    if leaders.choices:
        rows += diagnostics.describe_layers(job, embedding, fits, sparsities)
    rows += diagnostics.measure_shifts(job, embedding, leaders, config.preamble, transferred, recipe)
    if chat:
        rows += prompting.ask(job, embedding, chat, config.question, config.prompt_samples, config.seed)
    if config.explainers:
        names = get_args(Explainer) if "all" in config.explainers else tuple(config.explainers)
        explainers = Explainers(names, config.perturbations, config.seed)
        rows += diagnostics.localise(job, embedding, leaders.of_vector(vector), explainers, config.explain_samples)
    averages, localisation = report(job, embedding, saved.choices, unfit, rows, vector)
    samples: dict[str, int] = {split: len(embedding.samples(split)) for split in SPLITS}
    fitted = [concept.name for concept in fittable]
    return ConceptsSummary(samples, fitted, fitted_layers, version_of([saved.output]), averages, localisation)
