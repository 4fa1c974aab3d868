"""The tables of `detect`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import INT, TEXT, Table
from spanwise.tasks.concepts.inference.columns import DETECTION_COLUMNS, LATER_SCORE_COLUMNS, SCORE_COLUMNS
from spanwise.tasks.rows import Row

DETECTIONS = Table("detections", **DETECTION_COLUMNS, detector_name=TEXT)
DETECTION_SCORES = Table("detection_scores", **SCORE_COLUMNS, detector_name=TEXT, **LATER_SCORE_COLUMNS)
DETECTION_PASSAGES = Table(
    "detection_passages",
    **SCORE_COLUMNS,
    **LATER_SCORE_COLUMNS,
    char_start=INT,
    text=TEXT,
    spans=pa.list_(pa.list_(INT)),
)


@dataclass(frozen=True)
class DetectSummary:
    detector: str
    documents: int
    concepts: list[Row]
    distance: float | None = None  # From the calibration samples, in their standard deviations.
    held: int = 0  # The documents whose thresholds hold `alpha` at their length.
    alpha: float | None = None
