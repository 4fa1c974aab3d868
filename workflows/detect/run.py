"""`detect`: apply a saved detector to new texts or images."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.concepts.datasets import is_note, needs_sample_reader, read_samples
from spanwise.storage.readers.concepts.images import IMAGE_SUFFIXES, ImageFinder
from spanwise.storage.readers.concepts.sample import Reading, Sample
from spanwise.storage.readers.corpus.packing import pack_by_content
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Output
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.concepts.encoders.activations import cut_shards
from spanwise.tasks.concepts.inference import detection
from spanwise.tasks.concepts.inference.detection import DetectionCounts
from spanwise.tasks.concepts.inference.detector import Detector
from spanwise.tasks.concepts.inference.exhibits import is_picked
from spanwise.tasks.concepts.inference.scanner import Rules, Scanner
from spanwise.tasks.models.causal import tokenizer_of
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.detect.config import DetectConfig, SavedConfig
from spanwise.workflows.detect.drawing import draw
from spanwise.workflows.detect.tables import DETECTION_SCORES, DETECTIONS, DetectSummary
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.reading import check_texts, compute_packs, file_batches, find_pieces, run_name

STAGE = "detections"

_UNIT_TOKENS = 50_000
_IMAGES_IN_A_UNIT = 64


@dataclass(frozen=True)
class _Documents:
    files: list[InputFile]
    samples: dict[InputFile, list[Sample]]  # Of the files that are in a format for labels, which the driver reads.

    @property
    def corpus(self) -> list[InputFile]:
        return [file for file in self.files if file not in self.samples]


def detect(job: Job, config: DetectConfig) -> DetectSummary:
    """Scan every document, and return in how many each concept was detected."""
    scanner = _open_scanner(config)
    documents = _open(job, config, config.data, scanner)
    negatives = _open(job, config, config.negatives, scanner) if config.negatives else None

    job.start(config.name or run_name(documents.files))
    job.inputs["detector"] = scanner.reference
    if negatives:
        scored = _scan(job, config, scanner, negatives, ())
        scores = pa.concat_tables(output.read_table(detection.SCORES, ["score", "tokens"]) for output in scored)
        scanner = scanner.recalibrated(scores, config.alpha)
    outputs = _scan(job, config, scanner, documents, config.draw)
    name = scanner.reference.partition("@")[0]
    job.publish_outputs(DETECTIONS, outputs, detection.DETECTIONS, detector_name=name)
    job.publish_outputs(DETECTION_SCORES, outputs, detection.SCORES, detector_name=name)
    summary = _summarise(job, scanner, outputs)
    draw(job, outputs, config.draw, documents.files if scanner.reads_images else ())
    return summary


def load_detector(name: str, workspace: str | os.PathLike[str] | None = None, **settings: Any) -> Detector:
    """Load the detector `name`, or `name@version`. It needs no Ray.

    settings: `concepts`, `vector`, `detector`, `model`, `dtype`, `alpha`, `hold_rate` and `token_spans`, as the
    command `detect` takes them.
    """
    return Detector(_open_scanner(SavedConfig.parse({"saved": name, "workspace": workspace, **settings})))


def _open_scanner(config: SavedConfig) -> Scanner:
    """Return the parts of a saved detector that `config` chooses, ready to apply."""
    manifest = Workspace.at(config.workspace).artifacts(DETECTOR).open(config.saved).require_valid()
    rules = Rules(config.alpha if "alpha" in config.model_fields_set else None, config.hold_rate, config.token_spans)
    return Scanner(manifest, rules, **config.model_dump(include={"concepts", "vector", "detector", "model", "dtype"}))


def _open(job: Job, config: DetectConfig, arguments: Sequence[str], scanner: Scanner) -> _Documents:
    files = _find(job, arguments, scanner)
    if scanner.reads_images:
        job.report_input(InputSummary.of(files, "images"))
        return _Documents(files, {})
    reading = config.fill(Reading, labelled=False, warn=job.warn, report=job.report_input)
    annotated = [file for file in files if config.format == "auto" and needs_sample_reader(file, reading)]
    documents = _Documents(files, {file: read_samples(file, reading, ImageFinder([], None)) for file in annotated})
    job.leave_out(reading.left_out)
    check_texts(job, documents.corpus, config.reading)
    return documents


def _find(job: Job, arguments: Sequence[str], scanner: Scanner) -> list[InputFile]:
    """Take the files of the detector's own kind. A folder's notes are not documents."""
    listed = job.find_files(arguments)
    files = [file for file in listed if (file.suffix in IMAGE_SUFFIXES) == scanner.reads_images]
    if not files:
        kind = "images" if scanner.reads_images else "texts"
        raise InputError(f"{scanner.reference} reads {kind}, and {arguments[0]} has none.\nPass {kind}.")
    records = [file for file in files if not is_note(file)]
    return records if records and all(file.suffix not in (".txt", ".md") for file in records) else files


def _scan(
    job: Job, config: DetectConfig, scanner: Scanner, documents: _Documents, patterns: Sequence[str]
) -> list[Output[DetectionCounts]]:
    """A unit whose documents are known to be none of those picked keeps its key, and so is not run again."""

    def settings(picked: Sequence[str]) -> object:
        return detection.DETECTION, scanner, *[scanner.rules] * (scanner.rules != Rules()), *picked

    def among(names: Sequence[str]) -> list[str]:
        return [pattern for pattern in patterns if any(is_picked(name, [pattern]) for name in names)]

    needs = vars(Needs(config.gpus, scanner.encoder.model.memory(), actors=True))
    units = []
    if scanner.reads_images:
        for batch in file_batches(documents.files, _IMAGES_IN_A_UNIT):
            picked = among([file.name for file in batch])
            versions = [(file.location.uri, file.name, file.fingerprint) for file in batch]
            work = partial(detection.detect_images, scanner, picked, batch, config.skip_bad_records)
            units.append(Unit(unit_key(settings(picked), config.skip_bad_records, versions), work))
        outputs = job.compute(STAGE, units, **needs)
        job.leave_out(*(output.summary.left_out for output in outputs))
        return outputs

    for file, samples in documents.samples.items():
        for shard in cut_shards(samples, scanner.encoder):
            items = [(sample.id, sample.text) for sample in shard]
            picked = among([sample.id for sample in shard])
            work = partial(detection.detect_items, scanner, picked, items)
            units.append(Unit(unit_key(settings(picked), items), work))
        job.publish(INPUT_FILES, [describe_file(file, config.encoding)])
    outputs = job.compute(STAGE, units, **needs)
    if corpus := documents.corpus:
        tokenizer = job.store_tokenizer(tokenizer_of(scanner.encoder.model))
        packs = pack_by_content(find_pieces(job, corpus, config.reading, tokenizer, _UNIT_TOKENS), _UNIT_TOKENS)
        work = partial(detection.detect_pieces, scanner, patterns)
        outputs += compute_packs(job, STAGE, packs, work, lambda _: settings(patterns), **needs)
    if not any(output.summary.lengths for output in outputs):
        raise InputError(f"there is no text in {documents.files[0].location}.\nCheck the paths and --text-column.")
    return outputs


def _summarise(job: Job, scanner: Scanner, outputs: Sequence[Output[DetectionCounts]]) -> DetectSummary:
    detected = Counter[str]()
    lengths = Counter[int]()
    for output in outputs:
        detected.update(output.summary.detected)
        lengths.update(dict(output.summary.lengths))
    if not lengths:
        raise InputError("no image could be read.\nRun without --skip-bad-records to see the first fault.")
    summed = [output.summary for output in outputs if output.summary.windows]
    windows = sum(counts.windows for counts in summed)
    distance = scanner.distance(np.sum([counts.states for counts in summed], axis=0), windows)
    every_length = np.repeat(list(lengths), list(lengths.values()))
    for doubt in scanner.doubts(every_length, distance):
        job.warn(doubt)
    job.metric("distance", value=distance)
    concepts = []
    job.metric("documents", value=lengths.total())
    for choice in scanner.choices:
        count = detected[choice.concept]
        concepts.append({"concept": choice.concept, "threshold": choice.threshold, "detected": count})
        job.metric("detected_share", choice.concept, value=count / lengths.total())
    held = int(scanner.hold_rate(every_length).sum())
    return DetectSummary(scanner.reference, lengths.total(), concepts, distance, held, scanner.alpha)
