"""The tables of `detect`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import TEXT, Table
from spanwise.tasks.concepts.inference.columns import DETECTION_COLUMNS, SCORE_COLUMNS
from spanwise.tasks.rows import Row

DETECTIONS = Table("detections", **DETECTION_COLUMNS, detector_name=TEXT)
DETECTION_SCORES = Table("detection_scores", **SCORE_COLUMNS, detector_name=TEXT)


@dataclass(frozen=True)
class DetectSummary:
    detector: str
    documents: int
    concepts: list[Row]
