"""The diagnostics that need runs of their own: every layer's tails, another context, and another data set."""

from collections.abc import Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.diagnostics import shifts
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.diagnostics.tails import TAILS, describe_layer
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.text import TextEncoder
from spanwise.tasks.concepts.fitting.recipe import FITTING, Choice, Choices, Recipe, leading
from spanwise.workflows.concepts import DETECTOR, data
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.fitting import Saved
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit


def open_transferred(job: Job, reference: str, encoder: Encoder) -> Saved:
    """Return the leading detectors, of the first kind of vector, of a saved detector that fits `encoder`."""
    manifest = job.workspace.artifacts(DETECTOR).open(reference).require_valid()
    if manifest.details["model_version"] != encoder.model.version:
        raise InputError(f"{reference!r} was fitted on another model.\nPass --model {manifest.details['model']}.")
    job.inputs["transfer"] = manifest.reference
    output = manifest.parts[0].typed(Choices)
    choices = [choice for choice in leading(output.summary.choices) if choice.vector == manifest.details["vectors"][0]]
    return Saved(manifest.reference, output, choices)


def describe_layers(
    job: Job, embedding: Embedding, fits: Sequence[Output[Choices]], saved: Saved, sparsities: Sequence[float]
) -> ConceptRows:
    """Return the tails, histograms and sparsity curves of every layer that was tried."""
    if not leading(saved.choices):
        return ConceptRows()
    test = embedding.parts["test"]
    work = partial(describe_layer, embedding.parts["calibration"], test)
    units = [Unit(unit_key(TAILS, fit, test), partial(work, fit, embedding.concepts, sparsities)) for fit in fits]
    return sum((output.summary for output in job.compute("tails", units)), ConceptRows())


def measure_shifts(
    job: Job, embedding: Embedding, saved: Saved, preamble: str, transferred: Saved | None, recipe: Recipe
) -> ConceptRows:
    """Return the leading detectors' scores behind `preamble`, and `transferred`'s with and without new thresholds."""
    concepts = embedding.concepts
    leaders = leading(saved.choices)
    units = []

    def condition(name: str, data_set: Embedding, probes: Output, chosen: Sequence[Choice]) -> None:
        test = data_set.parts["test"]
        work = partial(shifts.score_condition, name, test, [probes], chosen, concepts, recipe.seed)
        units.append(Unit(unit_key(FITTING, name, probes, test, recipe.seed), work))

    if leaders and preamble.strip() and isinstance(embedding.encoder, TextEncoder):
        layers = sorted({choice.layer for choice in leaders})
        encoder = embedding.encoder.behind(preamble)
        behind = data.embed(job, encoder, [embedding.samples("test")], concepts, layers, embedding.gpus)
        condition("preamble", behind, saved.output, leaders)
    names = {concept.name for concept in concepts}
    if transferred and (shared := [choice for choice in transferred.choices if choice.concept in names]):
        condition("transferred", embedding, transferred.output, shared)
        calibration = embedding.parts["calibration"]
        work = partial(shifts.score_recalibrated, calibration, embedding.parts["test"], transferred.output)
        key = unit_key(shifts.RECALIBRATION, units[-1], calibration, recipe)
        units.append(Unit(key, partial(work, shared, concepts, recipe)))
    elif transferred:
        job.warn(f"{transferred.reference} has none of these data's concepts, so nothing was transferred.")
    if units and leaders:
        condition("plain", embedding, saved.output, leaders)
    return sum((output.summary for output in job.compute("shifts", units[-1:] + units[:-1])), ConceptRows())
