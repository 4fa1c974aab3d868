"""Localisation, fanned out over samples."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

from spanwise.storage.hashing import content_key
from spanwise.storage.results.tables import CONCEPT_ATTRIBUTIONS
from spanwise.storage.workspace.commits import Output, Summary
from spanwise.tasks.concepts.datasets import labels
from spanwise.tasks.concepts.diagnostics import localisation
from spanwise.tasks.concepts.diagnostics.localisation import Plan
from spanwise.tasks.concepts.fitting.recipe import Choice, Explainer, leading
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job, Unit


def localise(
    job: Job, config: ConceptsConfig, embedding: Embedding, saved: Output, choices: Sequence[Choice]
) -> list[Summary]:
    """Explain samples of the calibration split, which fix each cut-off, and of the test split, which are scored."""
    if not config.explainers:
        return []
    explainers = get_args(Explainer) if "all" in config.explainers else tuple(config.explainers)
    plan, units = Plan(explainers, config.perturbations, config.seed), []
    leaders = [choice for choice in leading(choices) if choice.vector == config.vectors[0]]
    settings = saved, leaders, embedding.concepts, config.explain_samples, config.seed
    samples = {sample.id: sample for file in embedding.files for sample in file}
    picks = [partial(localisation.pick_samples, embedding.parts[split], *settings) for split in ("test", "calibration")]
    for name, own in (pair for picked in job.map("localisation", picks) for pair in picked.items()):
        about = samples[name].content, samples[name].split, labels.describe(samples[name]), list(map(vars, own))
        work = partial(localisation.explain_sample, embedding.encoder, samples[name], saved, own, plan)
        units.append(Unit(content_key(localisation.ALGORITHM_VERSION, saved.key, about, vars(plan)), work))
    outputs = job.compute("localisation", units, gpus=config.gpus, actors=True)
    job.publish_outputs(CONCEPT_ATTRIBUTIONS, outputs, localisation.ATTRIBUTIONS)
    rows = list(localisation.score_localisation(outputs))
    if not rows:
        job.warn("nothing was localised: no tail detector found its concept in a test sample that has it.")
    return [{"localisation": rows}]
