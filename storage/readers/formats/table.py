"""A file's records as a table, whose columns are found by what people usually call them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.nested import as_nested
from spanwise.storage.readers.formats.options import Layout
from spanwise.storage.readers.formats.records import Item, Record, Tally, convert

TEXT_NAMES = ("text", "content", "contents", "rawcontent", "body", "document", "article", "passage")
CHAT_NAMES = ("messages", "conversation", "conversations")
ID_NAMES = ("id", "docid", "documentid", "uid", "uuid", "taskid", "questionid")
# What pandas and R call the names of the rows.
_INDEX_NAMES = ("", "unnamed0", "indexlevel0")


@dataclass(frozen=True)
class Table:
    """A file's records: all of them, or its first. They take `size` bytes."""

    file: InputFile
    layout: Layout
    records: list[Record]
    size: int
    seekable: bool = True
    tally: Tally | None = None

    @cached_property
    def names(self) -> Counter[str]:
        """How many records have each name, in the order in which the names first come."""
        return Counter(name for record in self.records for name in record.fields)

    def convert(self, change: Callable[[Record], Item]) -> list[Item]:
        """Return `change` of each record that it can use. The others are counted, or refused, as `tally` says."""
        return convert(self.file, self.records, change, self.tally)

    def usable(self, tally: Tally | None) -> "Table":
        """Return the table without its bad and its empty records, which `tally` counts or refuses from here on."""
        return replace(self, records=convert(self.file, self.records, lambda record: record, tally), tally=tally)

    def with_lists(self, columns: Collection[str]) -> "Table":
        """Return the table with the lists and the objects in `columns` that a CSV file has to spell out."""

        def parsed(record: Record) -> Record:
            return replace(record, fields=record.fields | {name: as_nested(record.fields[name]) for name in columns})

        return replace(self, records=list(map(parsed, self.records))) if columns and self.layout == "csv" else self

    def values(self, column: str) -> list[Any]:
        """Return each record's value in `column`, or None where it has none."""
        return [record.value(column) for record in self.records]

    def find(self, usual: Iterable[str], stated: str | None = None) -> str | None:
        """Return the column that the user has `stated`, or else the first of the `usual` ones that there is."""
        return self.named(stated) if stated else self.first(usual, self.names)

    def first(self, usual: Iterable[str], among: Iterable[str]) -> str | None:
        """Return the first of the `usual` columns that is `among` these, whatever its case and punctuation."""
        # Of `Text` and `text`, the spelling that more records have wins, and else the plainer one.
        spelled = {_folded(name): name for name in sorted(among, key=lambda name: (self.names[name], name))}
        return next((spelled[folded] for folded in usual if folded in spelled), None)

    def named(self, path: str) -> str:
        """Return a dotted `path` as the file spells it."""
        for head, dot, rest in ((path, "", ""), path.partition(".")):
            if name := head if head in self.names else self.find([_folded(head)]):
                return name + dot + rest
        if not self.records:
            raise self.unclear(repr(path))
        raise InputError(f"{self.file.location} has no column {path!r}.\n{suggest(path, self.names)}")

    def others(self, *used: str | None) -> list[str]:
        """Return the columns that are neither `used` nor the names of the rows."""
        return [name for name in self.names if name not in used and not is_called(name, _INDEX_NAMES)]

    def unclear(self, what: str, remedy: str = "", error: type[InputError] = InputError) -> InputError:
        """Return the error for a table in which no column stands out as `what`, such as `the text`."""
        if not self.records:
            return error(f"{self.file.location} has no record with {what}.\nIt is empty: check that it is whole.")
        listed = ", ".join([*self.names][:20])
        return error(f"{self.file.location}: {what} could not be told from the columns {listed}.\n{remedy}")


def is_called(name: str, usual: Collection[str]) -> bool:
    """Return whether a column has one of the `usual` names, whatever its case and punctuation."""
    return _folded(name) in usual


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()
