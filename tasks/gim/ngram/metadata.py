"""The fields of an index's documents, and conditions on them such as `year>=1900`."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.storage.errors import InputError

Where = str | Sequence[str] | Mapping[str, Any]

FILE = "@file"

_CONDITION = re.compile(r"\s*([^=!<>]*[^=!<>\s])\s*(!=|<=|>=|==?|<|>)\s*(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def metadata_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata in a row of `documents.parquet`. A number that is not finite is None."""
    return dict(_DECODER.decode(row["metadata"] or "{}"))


def fields_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a document's metadata, with its id and the name of its file."""
    return {"id": row["id"], FILE: re.sub(r":\d+$", "", row["source"])} | metadata_of(row)


def values_at(value: Any, path: str) -> Iterator[Any]:
    """Yield the values at a dotted `path`, of which a list has several and a missing field none."""
    if isinstance(value, list):
        for item in value:
            yield from values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict):
        name, _, rest = (path, "", "") if path in value else path.partition(".")
        if name in value:
            yield from values_at(value[name], rest)


def paths_in(value: Any, above: str = "") -> Iterator[str]:
    """Yield the dotted path of each field in `value`, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, above)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield above + name
            yield from paths_in(inner, f"{above}{name}.")


@dataclass(frozen=True)
class Condition:
    field: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Condition:
        """Return the condition that is written as `FIELD=VALUE`, or with !=, <, <=, > or >=."""
        if not (parts := isinstance(text, str) and _CONDITION.fullmatch(text)):
            raise InputError(f"{text!r:.80} is no condition.\nWrite FIELD=VALUE, or use !=, <, <=, > or >=.")
        return cls(parts[1], parts[2].replace("==", "="), parts[3])

    def holds(self, fields: Mapping[str, Any]) -> bool:
        """Return whether some value of the field is so related; or for `!=`, whether none is equal."""
        values = list(values_at(fields, self.field)) or [None]
        if self.relation in _ORDERS:
            return any(map(self._is_ordered, values))
        return any(map(self._is_equal, values)) == (self.relation == "=")

    def _is_equal(self, value: Any) -> bool:
        if isinstance(value, str):
            return value == self.value
        number = _number(value)
        return json.dumps(value) == self.value.lower() if number is None else number == _number(self.value)

    def _is_ordered(self, value: Any) -> bool:
        """Numbers compare as numbers, also where a CSV file gave them as text. Other texts, such as dates, as texts."""
        numbers = _number(value), _number(self.value)
        if None not in numbers:
            return bool(_ORDERS[self.relation](*numbers))  # type: ignore[arg-type]
        return isinstance(value, str) and value != "" and bool(_ORDERS[self.relation](value, self.value))


def written_conditions(where: Where) -> Sequence[str]:
    """Return conditions as a list of texts. A mapping asks for each of its fields to equal its value."""
    if not isinstance(where, Mapping):
        return [where] if isinstance(where, str) else where
    if any(isinstance(value, list | tuple | set | dict) for value in where.values()):
        raise InputError("a field in `where` can equal only one value.\nFor several, use `by`, or query `documents`.")
    return [f"{field}=={'null' if value is None else value}" for field, value in where.items()]


def _number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = value if not isinstance(value, str) else int(value) if value.lstrip("-").isdigit() else float(value)
    except ValueError:
        return None
    return number if isinstance(number, int) or math.isfinite(number) else None
