"""A saved detector, as a program uses it."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts.images import open_image
from spanwise.tasks.concepts.inference.detection import Detected, detect
from spanwise.tasks.concepts.inference.highlights import Highlighted, Highlights
from spanwise.tasks.concepts.inference.scanner import Scanner
from spanwise.tasks.rows import grouped

log = logging.getLogger(__name__)


class Detector:
    """`concepts` names what it detects, and `thresholds` gives the score at which each is detected.

    A long text gets a higher one, which its rows give.

    Inputs are texts, or for a detector of images paths or PIL images: one, a list, or a dictionary by id.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.reference = scanner.reference
        self.thresholds = {choice.concept: choice.threshold for choice in scanner.choices}
        self.concepts = list(self.thresholds)

    def __repr__(self) -> str:
        return f"Detector({self.reference!r}, concepts={self.concepts})"

    def detect(self, inputs: Any) -> pa.Table:
        """Return a row for each span or box that is found, with the columns of the table `detections`."""
        return self._detect(inputs).detections

    def scores(self, inputs: Any) -> pa.Table:
        """Return a row for each input and concept, detected or not, with the columns of `detection_scores`."""
        return self._detect(inputs).scores

    def highlight(self, inputs: Any) -> Highlights:
        """Return the inputs with what is found in them. A notebook shows their spans lit, or their boxes drawn."""
        named = dict(_named(inputs))
        detected = self._detect(named)
        found = grouped(detected.detections.to_pylist(), "document")
        verdicts = grouped(detected.scores.to_pylist(), "document")
        documents = []
        for name, content in named.items():
            if self._scanner.reads_images and isinstance(content, str | os.PathLike):
                content = open_image(Location.parse(content))
            concepts = [row["concept"] for row in verdicts.get(name, []) if row["detected"]]
            documents.append(Highlighted(name, content, concepts, found.get(name, [])))
        return Highlights(documents)

    def recalibrate(self, negatives: Any, alpha: float = 0.05) -> "Detector":
        """Return a detector in which each concept fires on at most the share `alpha` of inputs like `negatives`."""
        return Detector(self._scanner.recalibrated(detect(self._scanner, _named(negatives)).scores, alpha))

    def _detect(self, inputs: Any) -> Detected:
        detected = detect(self._scanner, _named(inputs))
        counts = detected.counts
        distance = self._scanner.distance(counts.states, counts.windows)
        for doubt in self._scanner.doubts(detected.scores["tokens"].to_numpy(), distance):
            log.warning("%s", doubt)
        return detected


def _named(inputs: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(inputs, Mapping):
        return ((str(name), content) for name, content in inputs.items())
    several = isinstance(inputs, Iterable) and not isinstance(inputs, str)
    return ((str(number), content) for number, content in enumerate(inputs if several else [inputs]))
