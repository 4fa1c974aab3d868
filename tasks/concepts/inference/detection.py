"""The units of `detect`: some documents in, their detections out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spanwise.storage.readers.concepts.images import open_image
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import UnreadableFileError
from spanwise.storage.workspace.commits import Attempt, Summary
from spanwise.tasks.concepts.inference.scanner import Scanner

# Raise this whenever the same detector would find other spans in the same documents.
ALGORITHM_VERSION = 1

DETECTIONS, SCORES = "detections.parquet", "scores.parquet"


def detect_pieces(scanner: Scanner, pieces: Sequence[Piece], attempt: Attempt) -> Summary:
    left_out = Counter[str]()
    documents = ((document.id, document.text) for document in read_documents(pieces, left_out))
    return detect_items(scanner, documents, attempt) | {"left_out": left_out}


def detect_images(scanner: Scanner, files: Sequence[InputFile], skip_bad: bool, attempt: Attempt) -> Summary:
    left_out = Counter[str]()

    def images() -> Iterator[tuple[str, Any]]:
        for file in files:
            try:
                yield file.name, open_image(file.location)
            except UnreadableFileError:
                if not skip_bad:
                    raise
                left_out["bad"] += 1

    return detect_items(scanner, images(), attempt) | {"left_out": left_out}


def detect_items(scanner: Scanner, items: Iterable[tuple[str, Any]], attempt: Attempt) -> Summary:
    """Return how many documents have each concept, and how many there are of each length."""
    detections, scores = scanner.tables(items)
    attempt.write_table(DETECTIONS, detections)
    attempt.write_table(SCORES, scores)
    return {
        "detected": Counter(scores.filter(scores["detected"])["concept"].to_pylist()),
        "lengths": list(Counter(scores["tokens"].to_pylist()[:: len(scanner.choices)]).items()),
        "left_out": {},
    }
