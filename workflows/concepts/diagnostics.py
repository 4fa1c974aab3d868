"""The diagnostics that need units of their own: every layer's tails, another context or data set, and localisation."""

from collections.abc import Mapping, Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.labels import Part, describe
from spanwise.tasks.concepts.diagnostics import localisation, shifts
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.diagnostics.tails import TAILS, describe_layer
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.text import TextEncoder
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import FITTING, Choices, Recipe
from spanwise.tasks.models.pretrained import Pretrained
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.concepts.data import Embedding, embed
from spanwise.workflows.concepts.samples import Files, Store
from spanwise.workflows.concepts.tables import CONCEPT_ATTRIBUTIONS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.units import Unit


def open_transferred(job: Job, reference: str, model: Pretrained) -> Fitted:
    """Return the leading detectors, of the first kind of vector, of a saved detector that was fitted on `model`."""
    manifest = job.workspace.artifacts(DETECTOR).open(reference).require_valid()
    if manifest.details["model_version"] != model.version:
        raise InputError(f"{reference!r} was fitted on another model.\nPass --model {manifest.details['model']}.")
    job.inputs["transfer"] = manifest.reference
    output = manifest.parts[0].typed(Choices)
    return Fitted(output, output.summary.choices).leaders().of_vector(manifest.details["vectors"][0])


def describe_layers(
    job: Job, embedding: Embedding, fits: Sequence[Output[Choices]], sparsities: Sequence[float]
) -> ConceptRows:
    """Return the tails, histograms and sparsity curves of every layer that was tried."""
    test = embedding.parts["test"]
    units = []
    for fit in fits:
        leaders = Fitted(fit, fit.summary.choices, embedding.concepts).leaders()
        work = partial(describe_layer, embedding.parts["calibration"], test, leaders, sparsities)
        units.append(Unit(unit_key(TAILS, fit, test), work))
    return sum((output.summary for output in job.compute("tails", units)), ConceptRows())


def measure_shifts(
    job: Job, embedding: Embedding, leaders: Fitted, preamble: str, transferred: Fitted | None, recipe: Recipe
) -> ConceptRows:
    """Return the leading detectors' scores behind `preamble`, and `transferred`'s with and without new thresholds."""
    concepts = embedding.concepts
    test = embedding.parts["test"]
    units = []

    def condition(name: str, parts: Sequence[Part], fitted: Fitted) -> None:
        work = partial(shifts.score_condition, name, parts, fitted, recipe.seed)
        units.append(Unit(unit_key(FITTING, name, fitted.output, parts, recipe.seed), work))

    if leaders.choices and preamble.strip() and isinstance(embedding.encoder, TextEncoder):
        layers = sorted({choice.layer for choice in leaders.choices})
        encoder = embedding.encoder.behind(preamble)
        behind = embed(job, encoder, embedding.samples, concepts, layers, embedding.gpus, only="test")
        condition("preamble", behind.parts["test"], leaders)
    names = {concept.name for concept in concepts}
    if transferred and (shared := [choice for choice in transferred.choices if choice.concept in names]):
        transferred = Fitted(transferred.output, shared, concepts)
        condition("transferred", test, transferred)
        calibration = embedding.parts["calibration"]
        key = unit_key(shifts.RECALIBRATION, units[-1], calibration, recipe)
        units.append(Unit(key, partial(shifts.score_recalibrated, calibration, test, transferred, recipe)))
    elif transferred:
        job.warn(f"{job.inputs['transfer']} has none of these data's concepts, so nothing was transferred.")
    if units and leaders.choices:
        condition("plain", test, leaders)
    return sum((output.summary for output in job.compute("shifts", units[-1:] + units[:-1])), ConceptRows())


def localise(
    job: Job, embedding: Embedding, leaders: Fitted, explainers: localisation.Explainers, most: int
) -> ConceptRows:
    """Explain samples of the calibration split, which fix each cut-off, and return the scores on the test split."""
    settings = leaders, most, explainers.seed
    picks = [partial(localisation.pick_samples, embedding.parts[split], *settings) for split in ("test", "calibration")]
    picked = {name: each for of_split in job.map("localisation", picks) for name, each in of_split.items()}
    units = embedding.samples.ask(job, partial(_plan_explanations, embedding.encoder, picked, leaders, explainers))
    needs = Needs(embedding.gpus, embedding.encoder.model.memory(), actors=True) if explainers.run_model else Needs()
    outputs = job.compute("localisation", units, **vars(needs))
    job.publish_outputs(CONCEPT_ATTRIBUTIONS, outputs, localisation.ATTRIBUTIONS)
    rows = list(localisation.score_localisation(outputs))
    if not rows:
        job.warn("nothing was localised: no tail detector found its concept in a test sample that has it.")
    return ConceptRows(localisation=rows)


def _plan_explanations(
    encoder: Encoder,
    picked: Mapping[str, localisation.Picked],
    leaders: Fitted,
    explainers: localisation.Explainers,
    files: Files,
    store: Store,
) -> list[Unit[None]]:
    samples = {sample.id: sample for file in files for sample in file if sample.id in picked}
    units = []
    for name, each in picked.items():
        about = samples[name].content, samples[name].split, describe(samples[name]), each.choices
        work = partial(localisation.explain_sample, encoder, store([samples[name]]), each, leaders, explainers)
        units.append(Unit(unit_key(localisation.LOCALISATION, leaders.output, about, explainers), work))
    return units
