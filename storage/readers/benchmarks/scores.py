"""A model's score on each item: lm-evaluation-harness's samples, or a table of ids and scores."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.benchmarks.items import Field, Item, fields_of, usual_columns
from spanwise.storage.readers.formats.contents import read_table
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally
from spanwise.storage.readers.formats.table import ID_NAMES, Table
from spanwise.storage.readers.formats.values import as_number
from spanwise.storage.readers.summary import InputSummary

Scores = dict[str, dict[int, float]]  # By metric, and then by an item's place among all.

_SCORE_NAMES = ("score", "correct", "acc", "accuracy", "accnorm", "exactmatch", "em", "f1", "passed", "pass1")
_TRUTHS = {"true": 1.0, "false": 0.0}


def read_scores(
    files: Sequence[InputFile], items: Sequence[Item], left_out: Counter[str], report: Callable[[InputSummary], None]
) -> Scores:
    """Return the scores in `files`. Each must be of one of `items`, and an item has one of each metric."""
    places = _Places(items)
    scores: Scores = defaultdict(dict)
    for file in files:
        table = read_table(file, None, Tally(left_out=left_out))
        is_samples = any(isinstance(value, dict) for value in table.values("doc"))
        ids = None if is_samples else table.find(("item", *ID_NAMES))
        if not is_samples and not ids:
            raise table.unclear("the items' ids", "Call that column `id`.")
        metrics = _metrics(table, ids, is_samples)
        kept = table.convert(partial(_add, scores, places, ids, table.find(["dataset"]), metrics))
        report(InputSummary.of([file], table.layout, len(kept), scores=metrics, id=ids))
    if not scores:
        raise InputError(f"there is no score in {files[0].location}.\nGive each row a number, or leave out --scores.")
    return dict(scores)


class _Places:
    """The places of the items that have an id, a question, or a question with its choices."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._places = defaultdict[object, list[int]](list)
        for place, item in enumerate(items):
            for key in (item.id, *_texts(item.fields)):
                self._places[key].append(place)

    def of_id(self, name: str, dataset: str) -> list[int]:
        places = self._places.get(name, [])
        if len(places) > 1:
            places = [place for place in places if self._items[place].dataset == dataset]
            if len(places) != 1:
                raise ValueError(f"several benchmarks have an item {name!r}, and no column `dataset` says which")
        if not places:
            raise ValueError(f"no item has the id {name!r}; theirs are like {self._items[0].id!r}")
        return places

    def of_document(self, document: dict[str, Any]) -> list[int]:
        """The harness numbers items as its own copy of the benchmark does, so they are told by their texts."""
        try:
            texts = _texts(fields_of(document, usual_columns(list(document))))
        except LeftOut:
            texts = []
        names = [str(value) for name, value in document.items() if name.replace("_", "").lower() in ID_NAMES]
        if places := next(filter(None, map(self._places.get, [*texts, *names])), None):
            return places
        raise ValueError("its `doc` is no item of the benchmarks")


def _texts(fields: Iterable[Field]) -> list[tuple[str, ...]]:
    plain = [(field.role, " ".join(field.text.split())) for field in fields]
    groups = {"choices": ("question", "choice"), "question": ("question",)}
    return [(name, *sorted(text for role, text in plain if role in roles)) for name, roles in groups.items()]


def _metrics(table: Table, ids: str | None, is_samples: bool) -> list[str]:
    listed = [name for names in table.values("metrics") if isinstance(names, list) for name in names]
    usual = [name for wanted in _SCORE_NAMES if (name := table.find([wanted]))]
    # Some of the harness's metrics, such as BLEU, have no number for one item.
    numeric = [name for name in dict.fromkeys(listed) if any(isinstance(v, int | float) for v in table.values(name))]
    others = [] if is_samples else table.others(ids, table.find(["dataset"]))
    if metrics := numeric or usual or (others if len(others) == 1 else []):
        return metrics
    raise table.unclear("the score", "Call that column `score`.")


def _add(
    scores: Scores, places: _Places, ids: str | None, datasets: str | None, metrics: Sequence[str], record: Record
) -> None:
    found = places.of_id(record.cell(ids).strip(), record.cell(datasets)) if ids else places.of_document(_doc(record))
    variant = "" if ids or record.cell("filter") in ("", "none") else f",{record.cell('filter')}"
    values = {metric: value for metric in metrics if (value := _number(record, metric)) is not None}
    if not values:
        raise LeftOut("unscored")
    for metric, value in values.items():
        # Items with the same text take the scores in turn.
        free = [place for place in found if place not in scores[metric + variant]]
        if not free:
            raise ValueError(f"its item has a score for {metric} already, and an audit takes one model's")
        scores[metric + variant][free[0]] = value


def _doc(record: Record) -> dict[str, Any]:
    if not isinstance(document := record.value("doc"), dict):
        raise ValueError("it has no `doc`")
    return document


def _number(record: Record, column: str) -> float | None:
    value = record.value(column)
    if isinstance(value, int | float):
        return float(value) if math.isfinite(value) else None
    cell = record.cell(column).strip().lower()
    if cell.endswith("%") and (percent := as_number(cell[:-1], record.decimal_comma)) is not None:
        return percent / 100
    return _TRUTHS[cell] if cell in _TRUTHS else record.real(column)
