"""From labelled files to samples in splits. Workers do this, and the driver holds only where the samples are."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import pyarrow as pa

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import Algorithm, UnitKey, unit_key
from spanwise.storage.readers.concepts.datasets import read_dataset
from spanwise.storage.readers.concepts.folders import inspect_image, inspected
from spanwise.storage.readers.concepts.images import IMAGE_SUFFIXES
from spanwise.storage.readers.concepts.mask_classes import MaskClasses
from spanwise.storage.readers.concepts.sample import SPLITS, Reading, Sample, Split
from spanwise.storage.readers.concepts.tabular import read_sample_table
from spanwise.storage.readers.formats.files import DELIMITED_SUFFIXES, PARQUET_SUFFIXES, InputFile
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.concepts.datasets.labels import Concept
from spanwise.tasks.concepts.datasets.splitting import assign_splits, identity
from spanwise.tasks.concepts.datasets.stored_samples import store_samples
from spanwise.tasks.rows import Row, batches
from spanwise.workflows.concepts.tables import CONCEPT_SPLITS
from spanwise.workflows.engine.dry_run import PlanningJob
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit, require_visible

INSPECTION = Algorithm("inspecting images", 1)

# Labels up to this size are read in the driver, so that their mistakes are found before anything starts.
SMALL_BYTES = 2 << 20
_BYTES_FOR_AN_IMAGE = 500
_IMAGES_TO_INSPECT = 256
_ROWS_TO_PUBLISH = 50_000

Files = Sequence[Sequence[Sample]]
Store = Callable[[Sequence[Sample]], Sequence[Sample]]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Samples:
    """Each file's samples. With a `folder`, they are files in it that only workers read."""

    files: Files
    folder: Location | None

    def ask(self, job: Job, function: Callable[[Files, Store], Result]) -> Result:
        """Return `function(files, store)`. Any samples in its result must have gone through `store`."""
        call = partial(function, self.files, partial(store_samples, self.folder))
        return job.map("samples", [call])[0] if self.folder else call()


@dataclass(frozen=True)
class ReadSamples:
    """A data set as its files have it."""

    samples: Samples
    sources: list[InputFile]
    classes: MaskClasses
    images: list[tuple[UnitKey, Sequence[Sample]]]  # Batches to inspect.
    left_out: Counter[str]


@dataclass(frozen=True)
class Splits:
    """A data set with every sample in a split, and with the concepts that can be fitted."""

    samples: Samples
    table: pa.Table  # The rows of `concept_splits`.
    sizes: dict[str, int]
    concepts: list[Concept]
    unfit: dict[str, str]  # For each other concept, the reason.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Inspected:
    images: list[Row | None]


def of_split(files: Files, split: Split) -> list[Sample]:
    """Return the samples of one split, in the files' order."""
    return [sample for sample in chain(*files) if sample.split == split]


def is_small(job: Job, files: Sequence[InputFile]) -> bool:
    """Return whether the driver reads `files` itself. A dry run does, since it may neither write nor start Ray."""
    size = sum(_BYTES_FOR_AN_IMAGE if file.suffix in IMAGE_SUFFIXES else file.size for file in files)
    return size <= SMALL_BYTES or isinstance(job, PlanningJob)


def check_columns(files: Sequence[InputFile], reading: Reading) -> None:
    """Refuse a table that lacks a column that was named, from its first records alone."""
    for file in files:
        if file.suffix in (*DELIMITED_SUFFIXES, *PARQUET_SUFFIXES) and (reading.text_column or reading.label_columns):
            head = read_sample_table(file, replace(reading, skip_bad_records=True, left_out=Counter()), whole=False)
            for column in filter(None, [reading.text_column, *reading.label_columns] if head.records else ()):
                head.named(column)


def read(job: Job, files: Sequence[InputFile], reading: Reading, wanted: Sequence[str]) -> ReadSamples:
    """Return the data set in `files`, which must have the `wanted` concepts. For a large one, start the job first."""
    if is_small(job, files):
        return _read(files, replace(reading, warn=job.warn, report=job.report_input), wanted, job.workspace.root, None)
    folder = job.workspace.scratch(job.run_id) / "samples"
    call = partial(_read_on_a_worker, files, reading, wanted, job.workspace.root, folder)
    ((dataset, summaries, warnings),) = job.map("samples", [call])
    for summary in summaries:
        job.report_input(summary)
    for warning in warnings:
        job.warn(warning)
    return dataset


def split(
    job: Job, dataset: ReadSamples, skip_bad: bool, wanted: Sequence[str], sample_labels: bool, seed: int
) -> Splits:
    """Inspect the images, put every sample in a split, and publish which that is."""
    units = [Unit(key, partial(_inspect, batch, skip_bad)) for key, batch in dataset.images]
    inspections = job.compute("images", units) if units else []
    unreadable = ["bad" for output in inspections for image in output.summary.images if not image]
    job.leave_out(dataset.left_out, Counter(unreadable))
    splits = dataset.samples.ask(job, partial(_split, inspections, dataset.classes, wanted, sample_labels, seed))
    splits = replace(splits, samples=replace(splits.samples, folder=dataset.samples.folder))
    for warning in splits.warnings:
        job.warn(warning)
    for rows in splits.table.to_batches(_ROWS_TO_PUBLISH):
        job.publish(CONCEPT_SPLITS, rows.to_pylist())
    return splits


def _read(
    files: Sequence[InputFile], reading: Reading, wanted: Sequence[str], workspace: Location, folder: Location | None
) -> ReadSamples:
    dataset = read_dataset(files, reading, workspace)
    if not dataset.has_images:  # What a mask file holds is known only once it has been inspected.
        _concept_names(dataset.files, wanted)
    images = []
    for batch in batches(chain(*dataset.files) if dataset.has_images else (), _IMAGES_TO_INSPECT):
        key = unit_key(INSPECTION, reading.skip_bad_records, list(map(_file_versions, batch)))
        images.append((key, store_samples(folder, batch)))
    samples = Samples([store_samples(folder, file) for file in dataset.files], folder)
    return ReadSamples(samples, dataset.sources, dataset.mask_classes, images, reading.left_out)


def _read_on_a_worker(
    files: Sequence[InputFile], reading: Reading, wanted: Sequence[str], workspace: Location, folder: Location
) -> tuple[ReadSamples, list[InputSummary], list[str]]:
    require_visible(Workspace(workspace))
    summaries: list[InputSummary] = []
    warnings: list[str] = []
    reading = replace(reading, report=summaries.append, warn=warnings.append, left_out=Counter())
    return _read(files, reading, wanted, workspace, folder), summaries, warnings


def _file_versions(sample: Sample) -> object:
    files = [sample.image, *(mask.file for mask in sample.masks)]
    return sample.size, [file.version for file in files if file]


def _inspect(samples: Sequence[Sample], skip_bad: bool, _: Attempt) -> _Inspected:
    return _Inspected([inspect_image(sample, skip_bad) for sample in samples])


def _split(
    inspections: Sequence[Output[_Inspected]],
    classes: MaskClasses,
    wanted: Sequence[str],
    sample_labels: bool,
    seed: int,
    files: Files,
    store: Store,
) -> Splits:
    warnings: list[str] = []
    files = [list(file) for file in files]
    if inspections:
        files = _with_masks(
            files, [each for output in inspections for each in output.summary.images], classes, warnings
        )
    samples = list(chain(*files))
    splits = _assign(samples, seed, warnings)
    given = [split == sample.split for sample, split in zip(samples, splits, strict=True)]
    table = pa.table({"document": [sample.id for sample in samples], "split": splits, "given": given})
    assigned = iter(splits)
    files = [[replace(sample, split=next(assigned)) for sample in file] for file in files]
    concepts, unfit = _find_concepts(files, _concept_names(files, wanted), sample_labels)
    sizes: dict[str, int] = {split: splits.count(split) for split in SPLITS}
    return Splits(Samples(list(map(store, files)), None), table, sizes, concepts, unfit, warnings)


def _with_masks(files: Files, inspections: Sequence[Row | None], classes: MaskClasses, warnings: list[str]) -> Files:
    """Return the readable samples with each image's checksum and size, and with each mask file's concepts."""
    masks = [mask for sample in chain(*files) for mask in sample.masks]
    values = {value for each in inspections if each for mask in each["masks"] for value in mask["values"]}
    classes.require_known(values, {mask.concept for mask in masks if mask.concept})
    if any(mask.concept is None for mask in masks) and (doubt := classes.doubt(values)):
        warnings.append(doubt)
    results = iter(inspections)
    return [[inspected(each, read, classes) for each in file if (read := next(results))] for file in files]


def _assign(samples: Sequence[Sample], seed: int, warnings: list[str]) -> list[Split]:
    splits = assign_splits(samples, seed)
    given = {sample.split for sample in samples}
    if empty := [split for split in SPLITS if split not in splits]:
        remedy = "Pass more, with distinct contents."
        raise InputError(f"{len(samples)} samples leave the {empty[0]} split empty.\n{remedy}")
    if None in given and len(given) > 1:
        ids = [sample.id for sample in samples if not sample.split]
        warnings.append(f"{len(ids):,} samples, such as {ids[0]}, are in no split, so they train or fill missing ones.")
    if given == {"test"}:
        warnings.append("every file is named as a test split, so all three splits were cut from them.")
    pairs = list(zip(samples, splits, strict=True))
    seen = {identity(sample) for sample, split in pairs if split != "test"}
    if copies := sum(identity(sample) in seen for sample, split in pairs if split == "test"):
        warnings.append(f"{copies:,} test samples are also in another split, as the files have them.")
    return splits


def _concept_names(files: Files, wanted: Sequence[str]) -> list[str]:
    """Return the `wanted` concepts, or else all that are labelled, in order of name."""
    labelled = {name for file in files for sample in file for name in (*sample.concepts, *(sample.judged or ()))}
    if not labelled:
        raise InputError("no sample has a label.\nCheck the files, or name the columns with --label-columns.")
    if absent := [name for name in wanted if name not in labelled]:
        raise InputError(f"no sample has the concept {absent[0]!r}.\n{suggest(absent[0], labelled)}")
    return sorted(wanted or labelled)


def _find_concepts(files: Files, names: Sequence[str], sample_labels: bool) -> tuple[list[Concept], dict[str, str]]:
    """Return the concepts that can be fitted, and for each other one the reason why not."""
    concepts = []
    reasons = {}
    train, calibration = (of_split(files, split) for split in SPLITS[:2])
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
