"""The units of `detect`: some documents in, their detections out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.concepts.images import open_image
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import UnreadableFileError
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.inference.columns import DETECTION_COLUMNS, LATER_SCORE_COLUMNS, SCORE_COLUMNS
from spanwise.tasks.concepts.inference.exhibits import ExhibitPicker
from spanwise.tasks.concepts.inference.markings import runs
from spanwise.tasks.concepts.inference.scanner import Scanner
from spanwise.tasks.rows import Row, rows_table

DETECTION = Algorithm("detecting concepts", 2)

DETECTIONS = "detections.parquet"
SCORES = "scores.parquet"
EXHIBITS = "exhibits.parquet"


@dataclass(frozen=True)
class DetectionCounts:
    detected: dict[str, int]  # The documents that have each concept.
    lengths: list[tuple[int, int]]  # Each length in tokens, with how many documents have it.
    left_out: dict[str, int]
    windows: int = 0
    states: Sequence[float] = ()  # The sum of the windows' mean states.


@dataclass(frozen=True)
class Detected:
    detections: pa.Table
    scores: pa.Table
    counts: DetectionCounts


def detect(scanner: Scanner, items: Iterable[tuple[str, Any]], exhibits: ExhibitPicker | None = None) -> Detected:
    """Return the `detections` and the `detection_scores` of (id, text or image) pairs, and show them to `exhibits`."""
    spans: list[Row] = []
    rows = []
    lengths = Counter[int]()
    states = np.zeros(scanner.encoder.width)
    windows = 0
    for document, markings in scanner.find(items):
        spans += (row for marking in markings for row in runs(document, marking))
        rows += [marking.verdict for marking in markings]
        lengths[len(document.places)] += 1
        states += document.states.sum(axis=0)
        windows += len(document.states)
        if exhibits:
            exhibits.add(document, markings)
    detected = Counter(row["concept"] for row in rows if row["detected"])
    return Detected(
        pa.Table.from_pylist(spans, pa.schema(DETECTION_COLUMNS)),
        pa.Table.from_pylist(rows, pa.schema(SCORE_COLUMNS | LATER_SCORE_COLUMNS)),
        DetectionCounts(dict(detected), list(lengths.items()), {}, windows, states.tolist()),
    )


def detect_pieces(scanner: Scanner, draw: Sequence[str], pieces: Sequence[Piece], attempt: Attempt) -> DetectionCounts:
    """Write the detections in the texts of `pieces`, and return their counts."""
    left_out = Counter[str]()
    documents = ((document.id, document.text) for document in read_documents(pieces, left_out))
    return replace(detect_items(scanner, draw, documents, attempt), left_out=dict(left_out))


def detect_images(
    scanner: Scanner, draw: Sequence[str], files: Sequence[InputFile], skip_bad: bool, attempt: Attempt
) -> DetectionCounts:
    """Write the detections in the images `files`, and return their counts."""
    left_out = Counter[str]()

    def images() -> Iterator[tuple[str, Any]]:
        for file in files:
            try:
                yield file.name, open_image(file.location)
            except UnreadableFileError:
                if not skip_bad:
                    raise
                left_out["bad"] += 1

    return replace(detect_items(scanner, draw, images(), attempt), left_out=dict(left_out))


def detect_items(
    scanner: Scanner, draw: Sequence[str], items: Iterable[tuple[str, Any]], attempt: Attempt
) -> DetectionCounts:
    """Write the detections in `items`, and what it takes to draw those that `draw` picks. Return their counts."""
    exhibits = ExhibitPicker(draw)
    detected = detect(scanner, items, exhibits)
    attempt.write_table(DETECTIONS, detected.detections)
    attempt.write_table(SCORES, detected.scores)
    if exhibits.rows:
        attempt.write_table(EXHIBITS, rows_table(exhibits.rows))
    return detected.counts
