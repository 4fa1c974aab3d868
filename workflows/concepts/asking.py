"""The `prompt` detector, fanned out over the test samples."""

from functools import partial

import numpy as np

from spanwise.storage.hashing import content_key
from spanwise.storage.results.tables import CONCEPT_PREDICTIONS
from spanwise.storage.workspace.commits import Summary
from spanwise.tasks.concepts.diagnostics.assessment import score_rows
from spanwise.tasks.concepts.inference import prompt, scoring
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.models.pretrained import Pretrained, pin
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job, Unit

_TEXT_QUESTION = "Does the text mention or express this: {concept}? Answer yes or no."
_IMAGE_QUESTION = "Does the image show this: {concept}? Answer yes or no."
_SAMPLES_IN_A_UNIT = 16


def resolve_chat_model(config: ConceptsConfig, images: bool) -> Pretrained | None:
    if not config.prompt_model:
        return None
    model = pin(config.prompt_model, config.dtype)[0]
    prompt.check_chat_model(model, images)
    return model


def ask(job: Job, config: ConceptsConfig, embedding: Embedding, model: Pretrained) -> Summary:
    concepts, test = embedding.concepts, embedding.samples("test")
    samples = sorted(test, key=lambda sample: content_key(config.seed, sample.id))[: config.prompt_samples]
    question = config.question or (_IMAGE_QUESTION if samples[0].image else _TEXT_QUESTION)
    job.inputs["prompt_model"] = model.reference
    settings = prompt.ALGORITHM_VERSION, model.key, question, [concept.name for concept in concepts]
    units = [
        Unit(
            content_key(settings, [(s.id, s.content, [s.label(concept.name) for concept in concepts]) for s in batch]),
            partial(prompt.ask_samples, model, question, batch, concepts),
        )
        for batch in (
            samples[start : start + _SAMPLES_IN_A_UNIT] for start in range(0, len(samples), _SAMPLES_IN_A_UNIT)
        )
    ]
    outputs = job.compute("prompt", units, gpus=config.gpus, actors=True)
    job.publish_outputs(CONCEPT_PREDICTIONS, outputs, scoring.PREDICTIONS)
    scores, labels = (
        np.concatenate([np.load(o.local(file)) for o in outputs]) for file in (scoring.SCORES, prompt.LABELS)
    )
    shared = {"vector": None, "detector": "prompt", "threshold": 0.0}
    about = [{"concept": concept.name, "supervision": concept.supervision} | shared for concept in concepts]
    tables = score_rows(about, Verdicts(scores > 0, labels), config.seed)
    return {name: [row | {"model": model.name} for row in rows] for name, rows in tables.items()}
