"""Where tokens lie, as the columns of a table."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints


def place_columns(places: Ints, texts: Sequence[str]) -> dict[str, Any]:
    """places: (rows, 2) characters, each row's of its own text; or (rows, 4) pixels."""
    if places.shape[1] == 4:
        return dict(zip(("x0", "y0", "x1", "y1"), places.T, strict=True))
    spelled = [text[start:end] for text, (start, end) in zip(texts, places.tolist(), strict=True)]
    return {"char_start": places[:, 0], "char_end": places[:, 1], "text": pa.array(spelled, pa.string())}
