"""The stages of `concepts`, in order. Only this module reads the config: each stage is handed the values it needs."""

from typing import get_args

from spanwise.storage.readers.concepts.sample import Reading
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.artifacts import check_name, version_of
from spanwise.tasks.concepts.diagnostics.localisation import Explainers
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Explainer, Recipe
from spanwise.tasks.concepts.fitting.sae import find_sae
from spanwise.tasks.concepts.inference.prompt import resolve_chat_model
from spanwise.tasks.models.pretrained import pin
from spanwise.workflows.concepts import data, diagnostics, fitting, prompting, samples
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.doubts import warn_of_results
from spanwise.workflows.concepts.report import report
from spanwise.workflows.concepts.tables import ConceptsSummary
from spanwise.workflows.engine.job import Job


def concepts(job: Job, config: ConceptsConfig) -> ConceptsSummary:
    """Fit and save the detectors, and return their scores on the test split."""
    check_name(config.name)
    reading = config.fill(Reading, label_columns=tuple(config.label_columns))
    files = job.find_files(config.data)
    if not samples.is_small(job, files):  # A worker reads them, so the run begins here, after what can be checked.
        samples.check_columns(files, reading)
        pin(config.model, config.dtype)
        job.start(config.name)
    dataset = samples.read(job, files, reading, config.concepts)
    images = bool(dataset.images)
    encoder = resolve_encoder(config.model, config.dtype, images, config.window, config.whole_image)
    sae = find_sae(config.sae, encoder.width, encoder.depth) if config.sae else None
    tried = encoder.choose_layers(config.layers)
    layers = {vector: [sae.layer] if sae and vector == "sae" else tried for vector in config.vectors}
    chat = resolve_chat_model(config.prompt_model, config.dtype, images) if config.prompt_model else None
    transferred = diagnostics.open_transferred(job, config.transfer, encoder.model) if config.transfer else None

    job.start(config.name)
    job.inputs["model"] = encoder.model.reference
    job.publish(INPUT_FILES, (describe_file(file, config.encoding) for file in dataset.sources))
    splits = samples.split(job, dataset, config.skip_bad_records, config.concepts, config.sample_labels, config.seed)
    fitted_layers = sorted({layer for of_vector in layers.values() for layer in of_vector})
    needed = sorted({*fitted_layers, *(choice.layer for choice in (transferred.choices if transferred else ()))})
    embedding = data.embed(job, encoder, splits.samples, splits.concepts, needed, config.gpus)

    sparsities = tuple(sorted(config.sparsities))
    recipe = Recipe("", (), sparsities, config.alpha, config.penalty, config.clusters, config.seed, sae)
    fits = fitting.fit(job, embedding, recipe, config.detectors, layers)
    settings = config.model_dump(include={"dtype", "window", "whole_image", "vectors"})
    stored = fitting.save(job, config.name, embedding, fits, config.alpha, settings)
    saved = Fitted(stored, stored.summary.choices, splits.concepts)
    spans = Fitted(stored, stored.summary.spans, splits.concepts)
    leaders = saved.leaders()
    vector = config.vectors[0]

    rows = fitting.assess_detectors(job, embedding, saved, spans, config.vectors, config.seed)
    if leaders.choices:
        rows += diagnostics.describe_layers(job, embedding, fits, sparsities)
    rows += diagnostics.measure_shifts(job, embedding, leaders, config.preamble, transferred, recipe)
    if chat:
        rows += prompting.ask(job, embedding, chat, config.question, config.prompt_samples, config.seed)
    if config.explainers:
        names = get_args(Explainer) if "all" in config.explainers else tuple(config.explainers)
        explainers = Explainers(names, config.perturbations, config.seed, config.faithfulness)
        rows += diagnostics.localise(job, embedding, leaders.of_vector(vector), explainers, config.explain_samples)
    warn_of_results(job, embedding, saved.choices, splits.unfit, rows, vector)
    means = report(job, embedding, saved.choices, splits.unfit, rows, vector)
    fitted = [concept.name for concept in splits.concepts]
    return ConceptsSummary(splits.sizes, fitted, fitted_layers, version_of([stored]), *means)
