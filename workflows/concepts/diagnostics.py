"""The diagnostics that need runs of their own: every layer's tails, another context, and another data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.hashing import content_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.diagnostics import shifts
from spanwise.tasks.concepts.diagnostics.tails import describe_layer
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.text import TextEncoder
from spanwise.tasks.concepts.fitting.recipe import ALGORITHM_VERSION, KIND, Choice, Recipe, leading
from spanwise.workflows.concepts import data
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job, Unit


@dataclass(frozen=True)
class Source:
    """The detector to transfer, if there is one."""

    saved: Output | None = None
    choices: Sequence[Choice] = ()


def open_source(job: Job, config: ConceptsConfig, encoder: Encoder) -> Source:
    if not config.transfer:
        return Source()
    manifest = job.workspace.artifacts(KIND).open(config.transfer).require_sound()
    if manifest.details["model_version"] != encoder.model.version:
        raise InputError(f"{config.transfer!r} was fitted on another model.\nPass --model {manifest.details['model']}.")
    job.inputs["transfer"] = manifest.reference
    choices = leading(Choice(**choice) for choice in manifest.parts[0].summary["choices"])
    return Source(manifest.parts[0], [choice for choice in choices if choice.vector == manifest.details["vectors"][0]])


def describe_layers(
    job: Job,
    config: ConceptsConfig,
    embedding: Embedding,
    fits: Mapping[tuple[str, int], Output],
    choices: Sequence[Choice],
) -> list[Output]:
    parts, sparsities = (embedding.parts["calibration"], embedding.parts["test"]), sorted(config.sparsities)
    units = [
        Unit(
            content_key(fit.key, embedding.key("test")),
            partial(describe_layer, *parts, fit, embedding.concepts, sparsities),
        )
        for fit in fits.values()
    ]
    return job.compute("tails", units) if leading(choices) else []


def measure_shifts(
    job: Job, config: ConceptsConfig, embedding: Embedding, saved: Output, choices: Sequence[Choice], source: Source
) -> list[Output]:
    """Score the leading detectors behind `--preamble`, and those of `--transfer` with and without new thresholds."""
    concepts, leaders, units = embedding.concepts, leading(choices), []

    def condition(name: str, data_set: Embedding, probes: Output, chosen: Sequence[Choice]) -> None:
        work = partial(shifts.score_condition, name, data_set.parts["test"], [probes], chosen, concepts, config.seed)
        units.append(Unit(content_key(ALGORITHM_VERSION, name, probes.key, data_set.key("test"), config.seed), work))

    if leaders and config.preamble.strip() and isinstance(embedding.encoder, TextEncoder):
        encoder, layers = embedding.encoder.behind(config.preamble), sorted({choice.layer for choice in leaders})
        behind = data.embed(job, encoder, [embedding.samples("test")], concepts, layers, config.gpus)
        condition("preamble", behind, saved, leaders)
    shared = [choice for choice in source.choices if choice.concept in {concept.name for concept in concepts}]
    if source.saved and shared:
        condition("transferred", embedding, source.saved, shared)
        recipe, parts = Recipe("", (), **config.fitting), (embedding.parts["calibration"], embedding.parts["test"])
        key = content_key(units[-1].key, embedding.key("calibration"), recipe.key)
        units.append(Unit(key, partial(shifts.score_recalibrated, *parts, source.saved, shared, concepts, recipe)))
    elif source.saved:
        job.warn(f"{config.transfer} has none of these data's concepts, so nothing was transferred.")
    if units and leaders:
        condition("plain", embedding, saved, leaders)
    return job.compute("shifts", units[-1:] + units[:-1])
