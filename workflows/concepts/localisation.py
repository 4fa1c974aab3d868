"""Localisation, fanned out over samples."""

from functools import partial

from spanwise.storage.keys import unit_key
from spanwise.tasks.concepts.datasets import labels
from spanwise.tasks.concepts.diagnostics import localisation
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.recipe import leading
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.fitting import Saved
from spanwise.workflows.concepts.tables import CONCEPT_ATTRIBUTIONS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit


def localise(
    job: Job, embedding: Embedding, saved: Saved, vector: str, explainers: localisation.Explainers, most: int
) -> ConceptRows:
    """Explain samples of the calibration split, which fix each cut-off, and return the scores on the test split."""
    leaders = [choice for choice in leading(saved.choices) if choice.vector == vector]
    settings = saved.output, leaders, embedding.concepts, most, explainers.seed
    samples = {sample.id: sample for file in embedding.files for sample in file}
    picks = [partial(localisation.pick_samples, embedding.parts[split], *settings) for split in ("test", "calibration")]
    units = []
    for name, choices in (pair for picked in job.map("localisation", picks) for pair in picked.items()):
        about = samples[name].content, samples[name].split, labels.describe(samples[name]), choices
        work = partial(localisation.explain_sample, embedding.encoder, samples[name], saved.output, choices, explainers)
        units.append(Unit(unit_key(localisation.LOCALISATION, saved.output, about, explainers), work))
    outputs = job.compute(
        "localisation", units, gpus=embedding.gpus, memory=embedding.encoder.model.memory(), actors=True
    )
    job.publish_outputs(CONCEPT_ATTRIBUTIONS, outputs, localisation.ATTRIBUTIONS)
    rows = list(localisation.score_localisation(outputs))
    if not rows:
        job.warn("nothing was localised: no tail detector found its concept in a test sample that has it.")
    return ConceptRows(localisation=rows)
