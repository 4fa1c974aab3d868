"""The ways in which one cell of a table lists the spans of its text."""

from collections.abc import Iterator
from typing import Any

from spanwise.storage.readers.concepts.offsets import GivenSpan
from spanwise.storage.readers.formats.nested import as_nested

_LABEL_KEYS = ("label", "concept", "type", "labels")
_UNNAMED = "span"


def given_spans(value: Any, text: str, unnamed: str | None) -> Iterator[GivenSpan]:
    """Yield the spans in a cell. Raise ValueError if it has none of these forms:

    objects with `start`, `end` and `label`; `[start, end, label]`; `[start, end]`; every offset that is in a span.
    unnamed: the concept of the spans that have no label.
    """
    value = None if isinstance(value, str) and value.strip() in ("", "null") else as_nested(value)
    if value is not None and not isinstance(value, list):
        raise ValueError(f"the spans are {str(value)[:40]!r}, not a list")
    if value and all(type(item) is int for item in value):
        value = _runs(value)
    for item in value or ():
        if isinstance(item, list) and len(item) in (2, 3):
            item = dict(zip(("start", "end", "label"), [*item, unnamed or _UNNAMED], strict=False))
        if not isinstance(item, dict):
            raise ValueError(f'the span {str(item)[:40]} is not like {{"start": 0, "end": 5, "label": "city"}}')
        given = {str(key).lower().removesuffix("_offset"): each for key, each in item.items()}
        labels = next((given[key] for key in _LABEL_KEYS if given.get(key) is not None), unnamed)
        if labels is None and given.keys() <= {"start", "end", "text"}:
            labels = _UNNAMED
        for label in labels if labels and isinstance(labels, list) else [labels]:
            yield GivenSpan(text, label, given.get("start"), given.get("end"), given.get("text"))


def _runs(offsets: list[int]) -> list[list[int]]:
    """Return `[start, end]` of each run of consecutive offsets."""
    runs: list[list[int]] = []
    for offset in sorted(set(offsets)):
        if runs and runs[-1][1] == offset:
            runs[-1][1] += 1
        else:
            runs.append([offset, offset + 1])
    return runs
