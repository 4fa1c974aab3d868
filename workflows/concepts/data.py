"""From labelled files to splits of embedded, labelled shards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.keys import Algorithm, UnitKey, unit_key
from spanwise.storage.readers.concepts.datasets import Dataset
from spanwise.storage.readers.concepts.folders import inspect_image, inspected
from spanwise.storage.readers.concepts.sample import SPLITS, Reading, Sample, Split
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import LABELLING, Concept, Part, describe, write_labels
from spanwise.tasks.concepts.datasets.splitting import assign_splits, identity
from spanwise.tasks.concepts.encoders.activations import ACTIVATIONS, cut_shards, write_activations
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.vision import ImageEncoder
from spanwise.tasks.rows import Row, batches
from spanwise.workflows.concepts.tables import CONCEPT_SPLITS
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

STAGE = "activations"
INSPECTION = Algorithm("inspecting images", 1)

_IMAGES_TO_INSPECT = 256

Files = Sequence[Sequence[Sample]]


@dataclass(frozen=True)
class Embedding:
    """Everything that a stage over a data set's states needs."""

    encoder: Encoder
    files: Files
    concepts: Sequence[Concept]
    parts: dict[Split, list[Part]]
    gpus: float | None  # Of each worker that runs the encoder, or fits to its states.

    @property
    def has_images(self) -> bool:
        """Whether the samples are images, and not texts."""
        return isinstance(self.encoder, ImageEncoder)

    def samples(self, split: Split) -> list[Sample]:
        """Return the samples of one split, in the files' order."""
        return [sample for file in self.files for sample in file if sample.split == split]


@dataclass(frozen=True)
class _Inspected:
    images: list[Row | None]


def inspect_images(job: Job, dataset: Dataset, reading: Reading) -> Files:
    """Return the samples with each image's checksum and size, and with each mask file's concepts."""
    samples = [sample for file in dataset.files for sample in file]
    units = []
    for batch in batches(samples, _IMAGES_TO_INSPECT):
        key = unit_key(INSPECTION, reading.skip_bad_records, list(map(_file_versions, batch)))
        units.append(Unit(key, partial(_inspect, batch, reading.skip_bad_records)))
    inspections = [each for output in job.compute("images", units) for each in output.summary.images]
    values = {value for each in inspections if each for mask in each["masks"] for value in mask["values"]}
    classes = dataset.mask_classes
    classes.require_known(values, set[str]().union(*(sample.concepts for sample in samples)))
    if doubt := classes.doubt(values if any(mask.concept is None for each in samples for mask in each.masks) else ()):
        job.warn(doubt)
    results = iter(inspections)
    files = [[inspected(each, read, classes) for each in file if (read := next(results))] for file in dataset.files]
    reading.left_out.update(["bad"] * (len(samples) - sum(map(len, files))))
    return files


def make_splits(job: Job, files: Files, seed: int) -> Files:
    """Return `files` with every sample in a split, and publish which that is."""
    samples = [sample for file in files for sample in file]
    splits = assign_splits(samples, seed)
    given = {sample.split for sample in samples}
    counts = Counter(splits)
    if empty := [split for split in SPLITS if not counts[split]]:
        remedy = "Pass more, with distinct contents."
        raise InputError(f"{len(samples)} samples leave the {empty[0]} split empty.\n{remedy}")
    if None in given and len(given) > 1:
        ids = [sample.id for sample in samples if not sample.split]
        job.warn(f"{len(ids):,} samples, such as {ids[0]}, are in no split, so they train or fill missing ones.")
    if given == {"test"}:
        job.warn("every file is named as a test split, so all three splits were cut from them.")
    pairs = list(zip(samples, splits, strict=True))
    seen = {identity(sample) for sample, split in pairs if split != "test"}
    if copies := sum(identity(sample) in seen for sample, split in pairs if split == "test"):
        job.warn(f"{copies:,} test samples are also in another split, as the files have them.")
    job.publish(CONCEPT_SPLITS, ({"document": s.id, "split": split, "given": split == s.split} for s, split in pairs))
    assigned = iter(splits)
    return [[replace(sample, split=next(assigned)) for sample in file] for file in files]


def concept_names(files: Files, wanted: Sequence[str]) -> list[str]:
    """Return the `wanted` concepts, or else all that are labelled, in order of name."""
    labelled = {name for file in files for sample in file for name in (*sample.concepts, *(sample.judged or ()))}
    if not labelled:
        raise InputError("no sample has a label.\nCheck the files, or name the columns with --label-columns.")
    if absent := [name for name in wanted if name not in labelled]:
        raise InputError(f"no sample has the concept {absent[0]!r}.\n{suggest(absent[0], labelled)}")
    return sorted(wanted or labelled)


def find_concepts(files: Files, names: Sequence[str], sample_labels: bool) -> tuple[list[Concept], dict[str, str]]:
    """Return the concepts that can be fitted, and for each other one the reason why not."""
    concepts = []
    reasons = {}
    train, calibration = ([s for file in files for s in file if s.split == split] for split in SPLITS[:2])
    located = set[str]().union(*(sample.located for sample in train))
    earlier, later = (Counter(name for sample in split for name in sample.concepts) for split in (train, calibration))
    for name in names:
        on_tokens = name in located and not sample_labels
        if not earlier[name] or not later[name]:
            reasons[name] = f"no positives in the {'calibration' if earlier[name] else 'train'} split"
        elif not on_tokens and all(sample.label(name) is not False for sample in train):
            reasons[name] = "no negatives in the train split"
        else:
            concepts.append(Concept(name, on_tokens))
    if not concepts:
        raise InputError(f"no concept can be fitted: {names[0]!r} has {reasons[names[0]]}.\nPass more samples.")
    return concepts, reasons


def embed(
    job: Job, encoder: Encoder, files: Files, concepts: Sequence[Concept], layers: Sequence[int], gpus: float | None
) -> Embedding:
    """Return the samples' states at `layers`, with their labels. Only what no earlier run has is embedded."""
    shards = [shard for file in files for shard in cut_shards(file, encoder)]
    keys = [unit_key(ACTIVATIONS, encoder, [s.content for s in shard]) for shard in shards]
    sources = _activations(job, encoder, dict(zip(keys, shards, strict=True)), layers, gpus)
    planned = []
    for key, shard in zip(keys, shards, strict=True):
        for split in SPLITS:
            if members := {number: sample for number, sample in enumerate(shard) if sample.split == split}:
                described = [(number, describe(sample)) for number, sample in members.items()]
                work = partial(write_labels, encoder, members, concepts, sources[key][layers[0]])
                planned.append((split, key, Unit(unit_key(LABELLING, key, described, concepts), work)))
    parts: dict[Split, list[Part]] = {split: [] for split in SPLITS}
    for (split, key, _), output in zip(planned, job.compute("labels", [unit for *_, unit in planned]), strict=True):
        parts[split].append(Part(sources[key], output))
    return Embedding(encoder, files, concepts, parts, gpus)


def _activations(
    job: Job, encoder: Encoder, shards: Mapping[str, list[Sample]], layers: Sequence[int], gpus: float | None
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


def _file_versions(sample: Sample) -> object:
    files = [sample.image, *(mask.file for mask in sample.masks)]
    return sample.size, [file.version for file in files if file]


def _inspect(samples: Sequence[Sample], skip_bad: bool, _: Attempt) -> _Inspected:
    return _Inspected([inspect_image(sample, skip_bad) for sample in samples])
