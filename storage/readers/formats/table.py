"""A file's records as a table, whose columns are found by what people usually call them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import Layout
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.values import value_at

TEXT_NAMES = ("text", "content", "contents", "rawcontent", "body", "document", "article", "passage")
ID_NAMES = ("id", "docid", "documentid", "uid", "uuid", "taskid", "questionid")
# What pandas and R call the names of the rows.
_INDEX_NAMES = ("", "unnamed0", "indexlevel0")


@dataclass(frozen=True)
class Table:
    """A file's records: all of them if `complete`, and else its first. They take `size` bytes."""

    file: InputFile
    layout: Layout
    records: list[Record]
    size: int
    complete: bool
    seekable: bool = True

    @cached_property
    def names(self) -> list[str]:
        """Every name that any record has, in the order in which they first come."""
        return list(dict.fromkeys(name for record in self.records for name in record.fields))

    def values(self, column: str) -> list[Any]:
        """Return each record's value in `column`, or None where it has none."""
        return [value_at(record.fields, column) for record in self.records]

    def find(self, usual: Iterable[str], stated: str | None = None) -> str | None:
        """Return the column that the user has `stated`, or else the first of the `usual` ones that there is."""
        return self.named(stated) if stated else first_column(usual, self.names)

    def named(self, path: str) -> str:
        """Return a dotted `path` as the file spells it."""
        for head, dot, rest in ((path, "", ""), path.partition(".")):
            if name := head if head in self.names else self.find([_folded(head)]):
                return name + dot + rest
        raise InputError(f"{self.file.location} has no column {path!r}.\n{suggest(path, self.names)}")

    def others(self, *used: str | None) -> list[str]:
        """Return the columns that are neither `used` nor the names of the rows."""
        return [name for name in self.names if name not in used and _folded(name) not in _INDEX_NAMES]

    def unclear(self, what: str, remedy: str, error: type[InputError] = InputError) -> InputError:
        """Return the error for a table in which no column stands out as `what`, such as `the text`."""
        listed = ", ".join(self.names[:20])
        return error(f"{self.file.location}: {what} could not be told from the columns {listed}.\n{remedy}")


def first_column(wanted: Iterable[str], names: list[str]) -> str | None:
    """Return the first of `wanted` that is among `names`, whatever its case and punctuation there."""
    # In reverse order of sorting, so that of `Text` and `text` the plainer spelling wins.
    spelled = sorted(names, reverse=True)
    return next((name for folded in wanted for name in spelled if _folded(name) == folded), None)


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()
