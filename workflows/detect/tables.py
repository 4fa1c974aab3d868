"""The tables of `detect`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import INT, TEXT, Table, describe
from spanwise.tasks.concepts.inference.columns import (
    DETECTION_COLUMNS,
    LATER_SCORE_COLUMNS,
    PLACE_MEANINGS,
    SCORE_COLUMNS,
)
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

describe(
    {
        DETECTIONS: "A span or a box in which a concept is detected.",
        DETECTION_SCORES: "A document and a concept.",
        DETECTION_PASSAGES: "A passage that the report shows.",
    },
    {
        **PLACE_MEANINGS,
        "concept": "Its name.",
        "score": "That of the highest token.",
        "threshold": "The document's, which may rise with its length.",
        "detected": "Whether the score reaches the threshold.",
        "tokens": "Its length, in tokens or patches.",
        "windows": "How many the model read it in.",
        "windows_detected": "Those that reach the threshold.",
        "detector_name": "The saved detector.",
        "p_value": "The chance of such a score at this length, without the concept.",
        "spans": "Each is a start and an end in `text`.",
    },
)


@dataclass(frozen=True)
class DetectSummary:
    detector: str
    documents: int
    concepts: list[Row]
    distance: float | None = None  # From the calibration samples, in their standard deviations.
    held: int = 0  # The documents whose thresholds hold `alpha` at their length.
    alpha: float | None = None
