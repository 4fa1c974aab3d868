"""From samples in splits to embedded, labelled shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from spanwise.storage.keys import UnitKey, unit_key
from spanwise.storage.readers.concepts.sample import SPLITS, Sample, Split
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.labels import LABELLING, Concept, Part, describe, write_labels
from spanwise.tasks.concepts.encoders.activations import ACTIVATIONS, cut_shards, write_activations
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.vision import ImageEncoder
from spanwise.workflows.concepts.samples import Files, Samples, Store, of_split
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

STAGE = "activations"


@dataclass(frozen=True)
class Embedding:
    """Everything that a stage over a data set's states needs."""

    encoder: Encoder
    samples: Samples
    concepts: Sequence[Concept]
    parts: dict[Split, list[Part]]
    gpus: float | None  # Of each worker that runs the encoder, or fits to its states.

    @property
    def has_images(self) -> bool:
        """Whether the samples are images, and not texts."""
        return isinstance(self.encoder, ImageEncoder)


@dataclass(frozen=True)
class _Shard:
    key: UnitKey
    samples: Sequence[Sample]
    labels: dict[Split, UnitKey]  # For each split that it has samples of.


def embed(
    job: Job,
    encoder: Encoder,
    samples: Samples,
    concepts: Sequence[Concept],
    layers: Sequence[int],
    gpus: float | None,
    only: Split | None = None,
) -> Embedding:
    """Return the samples' states at `layers`, with their labels. Only what no earlier run has is embedded."""
    shards = samples.ask(job, partial(_cut, encoder, concepts, only))
    sources = _activations(job, encoder, {shard.key: shard.samples for shard in shards}, layers, gpus)
    planned = []
    for shard in shards:
        for split, key in shard.labels.items():
            work = partial(write_labels, encoder, shard.samples, split, concepts, sources[shard.key][layers[0]])
            planned.append((split, shard.key, Unit(key, work)))
    parts: dict[Split, list[Part]] = {split: [] for split in SPLITS}
    for (split, key, _), output in zip(planned, job.compute("labels", [unit for *_, unit in planned]), strict=True):
        parts[split].append(Part(sources[key], output))
    return Embedding(encoder, samples, concepts, parts, gpus)


def _cut(encoder: Encoder, concepts: Sequence[Concept], only: Split | None, files: Files, store: Store) -> list[_Shard]:
    shards = []
    for file in [of_split(files, only)] if only else files:
        for shard in cut_shards(file, encoder):
            key = unit_key(ACTIVATIONS, encoder, [sample.content for sample in shard])
            labels = {}
            for split in SPLITS:
                if described := [(number, describe(each)) for number, each in enumerate(shard) if each.split == split]:
                    labels[split] = unit_key(LABELLING, key, described, concepts)
            shards.append(_Shard(key, store(shard), labels))
    return shards


def _activations(
    job: Job, encoder: Encoder, shards: Mapping[str, Sequence[Sample]], layers: Sequence[int], gpus: float | None
) -> dict[str, dict[int, Output]]:
    """A unit's key is its shard's, and then a bit for each of its layers. So a listing shows what there is."""
    store = job.workspace.units(STAGE)
    stored: dict[str, list[int]] = {}
    for name in sorted(store.root.names()):
        key, _, bits = name.partition("-")
        if key in shards and store.valid_output(name):
            stored.setdefault(key, []).append(int(bits, 16))
    units = []
    owners = []
    for key, shard in shards.items():
        needed = sum(1 << layer for layer in layers)
        for stored_layers in [*sorted(stored.get(key, ()), key=int.bit_count, reverse=True), None]:
            stored_layers = stored_layers or needed
            if stored_layers & needed:
                embedded = [layer for layer in range(stored_layers.bit_length()) if stored_layers >> layer & 1]
                work = partial(write_activations, encoder, shard, embedded)
                units.append(Unit(UnitKey(f"{key}-{stored_layers:x}"), work))
                owners.append((key, embedded))
                needed &= ~stored_layers
    by_layer: dict[str, dict[int, Output]] = {key: {} for key in shards}
    outputs = job.compute(STAGE, units, gpus=gpus, memory=encoder.model.memory(), actors=True)
    for (key, embedded), output in zip(owners, outputs, strict=True):
        by_layer[key] |= dict.fromkeys(embedded, output)
    return by_layer
