"""The units of `detect`: some documents in, their detections out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.concepts.images import open_image
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import UnreadableFileError
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.inference.scanner import Scanner

DETECTION = Algorithm("detecting concepts", 1)

DETECTIONS = "detections.parquet"
SCORES = "scores.parquet"


@dataclass(frozen=True)
class DetectionCounts:
    detected: dict[str, int]  # The documents that have each concept.
    lengths: list[tuple[int, int]]  # Each length in tokens, with how many documents have it.
    left_out: dict[str, int]


def detect_pieces(scanner: Scanner, pieces: Sequence[Piece], attempt: Attempt) -> DetectionCounts:
    """Write the detections in the texts of `pieces`, and return their counts."""
    left_out = Counter[str]()
    documents = ((document.id, document.text) for document in read_documents(pieces, left_out))
    return replace(detect_items(scanner, documents, attempt), left_out=dict(left_out))


def detect_images(scanner: Scanner, files: Sequence[InputFile], skip_bad: bool, attempt: Attempt) -> DetectionCounts:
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

    return replace(detect_items(scanner, images(), attempt), left_out=dict(left_out))


def detect_items(scanner: Scanner, items: Iterable[tuple[str, Any]], attempt: Attempt) -> DetectionCounts:
    """Return how many documents have each concept, and how many there are of each length."""
    detections, scores = scanner.tables(items)
    attempt.write_table(DETECTIONS, detections)
    attempt.write_table(SCORES, scores)
    detected = Counter(scores.filter(scores["detected"])["concept"].to_pylist())
    lengths = Counter(scores["tokens"].to_pylist()[:: len(scanner.choices)])
    return DetectionCounts(dict(detected), list(lengths.items()), {})
