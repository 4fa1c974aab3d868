"""Records, and turning them into what a workflow reads, so that each is either kept or counted."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from spanwise.storage.errors import InputError
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.values import as_number, as_text

Item = TypeVar("Item")

# What stands in a column of numbers where one is not known, in lower case.
_UNKNOWN = ("", "n/a", "na", "nan", "none")


@dataclass(slots=True)
class Record:
    """A record and its number, counted from 1 in `unit`s. `problem` says why it has no fields, if it is bad."""

    number: int
    fields: dict[str, Any]
    problem: str | None = None
    fatal: bool = False  # The problem spoils other records too, so skipping this one is no remedy.
    unit: Literal["line", "row", "record"] = "line"
    decimal_comma: bool = False  # Whether its file writes 1,234 for a little more than one.

    def place(self, file: InputFile) -> str:
        """Return the file and the line or the row, for an error message."""
        return f"{file.location}, {self.unit} {self.number}"

    def value(self, path: str | None) -> Any:
        """Return the value at a dotted `path`, or None. Without a path there is no value."""
        value: Any = self.fields
        while path and isinstance(value, dict) and path not in value:
            name, _, path = path.partition(".")
            value = value.get(name) if path else None
        return value.get(path) if isinstance(value, dict) else None

    def cell(self, path: str | None) -> str:
        """Return the value at `path` as a spreadsheet shows it. No value is an empty text."""
        value = self.value(path)
        return "" if value is None else str(value)

    def text(self, path: str) -> str:
        """Return the text at `path`. Raise ValueError if it is missing, a list or an object."""
        if (value := self.value(path)) is None and path not in self.fields:
            raise ValueError(f"the field {path!r} is missing, not text")
        return as_text(value, path)

    def real(self, path: str | None) -> float | None:
        """Return the number at `path`, or None where it is not known. Raise ValueError for any other text."""
        cell = self.cell(path).strip()
        number = as_number(cell, self.decimal_comma)
        if number is None and cell.lower() not in _UNKNOWN:
            raise ValueError(f"the field {path!r} is {cell[:40]!r}, not a number")
        return number


@dataclass(frozen=True)
class Tally:
    """What becomes of bad records, and how many records have been left out, by reason.

    skip_bad: None for a file to which `--skip-bad-records` does not apply.
    """

    skip_bad: bool | None = None
    left_out: Counter[str] = field(default_factory=Counter)


class LeftOut(Exception):
    """A record is not bad, but has nothing to use. The argument is the reason, such as `empty`."""


def convert(
    file: InputFile,
    records: Iterable[Record],
    change: Callable[[Record], Item],
    tally: Tally | None = None,
    *,
    among_usable: bool = False,
) -> list[Item]:
    """Return `change` of each record, and count those for which it raises `LeftOut`.

    One for which it raises ValueError is bad. among_usable: whether there are usable records beside these.
    """
    tally = tally or Tally()
    items = []
    first_bad = None
    for record in records:
        try:
            if record.problem:
                raise ValueError(record.problem)
            if all(value is None for value in record.fields.values()):
                raise LeftOut("empty")
            items.append(change(record))
        except LeftOut as reason:
            tally.left_out[str(reason)] += 1
        except ValueError as error:
            if record.fatal:
                raise InputError(f"{record.place(file)}: {error}.\nFix it: what follows cannot be read.") from None
            tally.left_out["bad"] += 1
            first_bad = first_bad or replace(record, problem=str(error))
    if first_bad and not tally.skip_bad:
        raise bad_record(
            first_bad.place(file), first_bad.problem, tally, f"the {first_bad.unit}", usable=bool(items) or among_usable
        )
    return items


def bad_record(place: str, problem: object, tally: Tally, what: str = "it", *, usable: bool) -> InputError:
    """Return the error for a bad record. It offers to skip such records only if others are `usable`."""
    remedy = ", or pass --skip-bad-records to leave it out and count it" if tally.skip_bad is False else ""
    if not usable:
        remedy = ". No record can be used, so check the file, and the settings that say how to read it"
    return InputError(f"{place}: {problem}.\nFix {what}{remedy}.")
