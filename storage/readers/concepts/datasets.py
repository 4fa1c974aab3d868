"""Telling what each of a data set's files is, and reading it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts import coco, conll
from spanwise.storage.readers.concepts.folders import read_folders
from spanwise.storage.readers.concepts.images import IMAGE_SUFFIXES, ImageFinder
from spanwise.storage.readers.concepts.mask_classes import MaskClasses
from spanwise.storage.readers.concepts.sample import Reading, Sample, count_concepts, split_of
from spanwise.storage.readers.concepts.segmentation_sets import find_layout
from spanwise.storage.readers.concepts.semeval import read_semeval
from spanwise.storage.readers.concepts.tabular import read_sample_table, table_samples
from spanwise.storage.readers.formats.contents import read_head, read_text
from spanwise.storage.readers.formats.files import DELIMITED_SUFFIXES, TABLE_SUFFIXES, InputFile, find_files
from spanwise.storage.readers.formats.values import numbered
from spanwise.storage.readers.labels import usual_spellings, warn_of_missing
from spanwise.storage.readers.summary import InputSummary, warn_of_idle

_COCO = "COCO"
_READERS = {"SemEval XML": read_semeval, "CoNLL": conll.read_conll}
_NAMES = re.compile(r"(labels|classes|class_names|emotions)\.txt", re.IGNORECASE)
_TRIAL = re.compile(r"(?<![a-z])trial(?![a-z])", re.IGNORECASE)
_NOTES = re.compile(r"(readme|licen[cs]e|dataset_infos?|citation)(\.\w+)?|.*\.md", re.IGNORECASE)


@dataclass(frozen=True)
class Dataset:
    files: list[list[Sample]]  # Each file's samples. A folder of images counts as one.
    sources: list[InputFile]  # The files that hold the labels, masks aside.
    mask_classes: MaskClasses

    @property
    def has_images(self) -> bool:
        """Whether the samples are images, and not texts."""
        return self.files[0][0].image is not None


def is_note(file: InputFile) -> bool:
    """Whether a file describes the data, and is not part of it."""
    name = file.name.rpartition("/")[2]
    return bool(_NOTES.fullmatch(name) or _NAMES.fullmatch(name))


def read_dataset(files: Sequence[InputFile], reading: Reading, workspace: Location | None = None) -> Dataset:
    """Return the samples in `files`, each with an id of its own. No image is taken from `workspace`."""
    layout = find_layout(files, reading.encoding)
    pictures = [file for file in layout.files if file.suffix in IMAGE_SUFFIXES]
    sources = [file for file in layout.files if file.suffix not in IMAGE_SUFFIXES and not is_note(file)]
    sources = coco.without_absent_images(coco.without_other_tasks(sources), pictures, reading)
    finder = ImageFinder(pictures, workspace)
    summaries: list[InputSummary] = []
    noting = replace(reading, report=summaries.append)
    groups = [read_samples(file, noting, finder) for file in sources]
    if any(reading.named_classes & (group[0].judged or set()) for group in groups if group):
        # An earlier file had only the classes 0 and 1, which looked like a yes and a no.
        reading.left_out.clear()
        summaries.clear()
        groups = [read_samples(file, noting, finder) for file in sources]
    if pictures and not sources:
        groups = [read_folders(pictures, layout, reading)]
    groups = [group for group in _with_trial(sources, groups) if group]
    if not groups:
        raise InputError(f"{files[0].location} holds no samples.\nCheck that it is the right file.")
    if len({sample.image is None for group in groups for sample in group}) > 1:
        raise InputError(f"{files[0].location.parent} has both texts and images.\nPass the files of one kind.")
    for summary in summaries or [InputSummary.of(pictures, "images", len(groups[0]), count_concepts(groups[0]))]:
        reading.report(summary)
    has_columns = any(summary.columns for summary in summaries)
    idle = {
        "--text-column": reading.text_column and not has_columns,
        "--id-column": reading.id_column and not has_columns,
        "--label-columns": reading.label_columns and not has_columns,
        "--supercategories": reading.supercategories and all(summary.format != _COCO for summary in summaries),
        "--span-label": reading.span_label and all("spans" not in summary.columns for summary in summaries),
        "--background": reading.background and not any(sample.masks for sample in chain(*groups)),
        "--ignore": reading.ignore and not any(sample.masks for sample in chain(*groups)),
    }
    warn_of_idle(idle, (sources or pictures)[0], reading.warn)
    counts = count_concepts(chain.from_iterable(groups))
    warn_of_missing(counts, reading.warn)
    usual = usual_spellings(counts, reading.warn)
    seen = Counter[str]()
    groups = [[replace(_respelled(each, usual), id=numbered(each.id, seen)) for each in group] for group in groups]
    beside = [file for file in files if _NAMES.fullmatch(file.location.name)]
    names = dict(enumerate(_lines(beside[0], reading))) if beside else layout.names
    return Dataset(groups, sources, MaskClasses(names, reading.background, reading.ignore, layout.is_voc))


def read_samples(file: InputFile, reading: Reading, images: ImageFinder) -> list[Sample]:
    """Read one file, whose name gives its split. Samples with no text are counted and left out."""
    if file.suffix in TABLE_SUFFIXES:
        table = read_sample_table(file, reading)
        if len(table.records) == 1 and coco.is_coco(table.records[0].fields):
            samples = _reported(file, _COCO, coco.read_coco(file, table.records[0].fields, reading, images), reading)
        elif table.records:
            samples = table_samples(table, reading, _label_names(file, reading), images)
        else:
            samples = _reported(file, table.layout, [], reading)
    elif name := _text_format(file, reading):
        samples = _reported(file, name, _READERS[name](file, read_text(file, reading.encoding), reading), reading)
    else:
        raise InputError(
            f"{file.location} is in none of the formats with labels: JSON Lines, CSV, TSV, Parquet, CoNLL, SemEval "
            "XML, COCO.\nGive it the suffix of its format, or name the other files one by one."
        )
    split = split_of(file)
    return [replace(sample, split=sample.split or split) for sample in samples]


def _with_trial(sources: Sequence[InputFile], groups: list[list[Sample]]) -> list[list[Sample]]:
    """SemEval calls its calibration file `trial`. Without a train and a test split beside it, that is just a word."""
    if not sources or {sample.split for sample in chain(*groups)} != {"train", "test", None}:
        return groups
    return [
        [replace(sample, split=sample.split or "calibration") for sample in group]
        if _TRIAL.search(file.location.name)
        else group
        for file, group in zip(sources, groups, strict=True)
    ]


def _reported(file: InputFile, name: str, samples: list[Sample], reading: Reading) -> list[Sample]:
    kept = [sample for sample in samples if sample.image or sample.text.strip()]
    reading.left_out.update(["empty"] * (len(samples) - len(kept)))
    reading.report(InputSummary.of([file], name, len(kept), count_concepts(kept)))
    return kept


def _respelled(sample: Sample, usual: Mapping[str, str]) -> Sample:
    def spell(names: frozenset[str]) -> frozenset[str]:
        return frozenset(usual.get(name, name) for name in names)

    if usual.keys().isdisjoint(sample.concepts | (sample.judged or set())):
        return sample
    spans = tuple(replace(span, concept=usual.get(span.concept, span.concept)) for span in sample.spans)
    masks = tuple(replace(mask, concept=usual.get(mask.concept or "", mask.concept)) for mask in sample.masks)
    return replace(
        sample, labels=spell(sample.labels), spans=spans, masks=masks, judged=sample.judged and spell(sample.judged)
    )


def needs_sample_reader(file: InputFile, reading: Reading) -> bool:
    """Whether a file's texts are in a format that corpora do not come in."""
    if file.suffix in TABLE_SUFFIXES:
        return file.suffix in DELIMITED_SUFFIXES
    return _text_format(file, reading) is not None


def _text_format(file: InputFile, reading: Reading) -> str | None:
    head = read_head(file, reading.encoding)
    if file.suffix == ".xml" or head.lstrip().startswith("<?xml"):
        return "SemEval XML"
    return "CoNLL" if file.suffix in conll.SUFFIXES or conll.looks_like_conll(head) else None


def _label_names(file: InputFile, reading: Reading) -> list[str]:
    beside = [entry.location.uri for entry in file.location.parent.entries() if _NAMES.fullmatch(entry.location.name)]
    return _lines(find_files(beside)[0], reading) if beside and reading.labelled else []


def _lines(file: InputFile, reading: Reading) -> list[str]:
    return [name for line in read_text(file, reading.encoding).splitlines() if (name := line.strip())]
