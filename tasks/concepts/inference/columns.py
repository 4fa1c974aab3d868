"""The columns that say where tokens lie, and what was detected there."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT

PLACE_COLUMNS = {"char_start": INT, "char_end": INT, "text": TEXT, "x0": INT, "y0": INT, "x1": INT, "y1": INT}
PLACE_MEANINGS = {
    "char_start": "Where it starts in the text.",
    "text": "The text there.",
    **dict.fromkeys(("x0", "y0"), "In an image, its box's upper left corner, in pixels."),
    **dict.fromkeys(("x1", "y1"), "The lower right corner."),
}

_VERDICT = {"document": TEXT, "concept": TEXT, "score": FLOAT, "threshold": FLOAT}

DETECTION_COLUMNS = {**_VERDICT, **PLACE_COLUMNS, "tokens": INT}

SCORE_COLUMNS = {**_VERDICT, "detected": BOOL, "tokens": INT, "windows": INT, "windows_detected": INT}

# A table's columns keep their order, so in `detection_scores` these come after the detector's name.
LATER_SCORE_COLUMNS = {"p_value": FLOAT}


def place_columns(places: Ints, texts: Sequence[str]) -> dict[str, Any]:
    """Return the columns that say where each row lies.

    places: (rows, 2) characters, each row's of its own text; or (rows, 4) pixels.
    """
    if places.shape[1] == 4:
        return dict(zip(("x0", "y0", "x1", "y1"), places.T, strict=True))
    spelled = [text[start:end] for text, (start, end) in zip(texts, places.tolist(), strict=True)]
    return {"char_start": places[:, 0], "char_end": places[:, 1], "text": pa.array(spelled, pa.string())}
