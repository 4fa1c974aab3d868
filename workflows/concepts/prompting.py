"""The `prompt` detector, fanned out over the test samples."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from spanwise.storage.keys import content_key, unit_key
from spanwise.tasks.concepts.datasets.labels import Concept
from spanwise.tasks.concepts.diagnostics.assessment import score_rows
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.inference import prompt, scoring
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.models.pretrained import Pretrained
from spanwise.tasks.rows import batches
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.concepts.samples import Files, Store, of_split
from spanwise.workflows.concepts.tables import CONCEPT_PREDICTIONS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

_TEXT_QUESTION = "Does the text mention or express this: {concept}? Answer yes or no."
_IMAGE_QUESTION = "Does the image show this: {concept}? Answer yes or no."
_SAMPLES_IN_A_UNIT = 16


def ask(
    job: Job, embedding: Embedding, model: Pretrained, question: str | None, most: int | None, seed: int
) -> ConceptRows:
    """Ask about each concept in at `most` so many test samples, and return the answers' scores."""
    concepts = embedding.concepts
    question = question or (_IMAGE_QUESTION if embedding.has_images else _TEXT_QUESTION)
    job.inputs["prompt_model"] = model.reference
    units = embedding.samples.ask(job, partial(_plan, model, question, concepts, most, seed))
    outputs = job.compute("prompt", units, gpus=embedding.gpus, memory=model.memory(), actors=True)
    job.publish_outputs(CONCEPT_PREDICTIONS, outputs, scoring.PREDICTIONS)

    scores = np.concatenate([output.read_array(scoring.SCORES) for output in outputs])
    labels = np.concatenate([output.read_array(prompt.LABELS) for output in outputs])
    shared = {"vector": None, "detector": "prompt", "threshold": 0.0}
    about = [{"concept": concept.name, "supervision": concept.supervision} | shared for concept in concepts]
    rows = score_rows(about, Verdicts(scores > 0, labels, scores), seed)
    for row in (*rows.scores, *rows.averages):
        row["model"] = model.name
    return rows


def _plan(
    model: Pretrained,
    question: str,
    concepts: Sequence[Concept],
    most: int | None,
    seed: int,
    files: Files,
    store: Store,
) -> list[Unit[None]]:
    samples = sorted(of_split(files, "test"), key=lambda sample: content_key(seed, sample.id))[:most]
    names = [concept.name for concept in concepts]
    units = []
    for batch in batches(samples, _SAMPLES_IN_A_UNIT):
        contents = [(sample.id, sample.content, list(map(sample.label, names))) for sample in batch]
        key = unit_key((prompt.PROMPTING, model, question, names), contents)
        units.append(Unit(key, partial(prompt.ask_samples, model, question, store(batch), concepts)))
    return units
