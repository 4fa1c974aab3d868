"""What a reader has decided about its files, for the user to check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from spanwise.storage.readers.formats.files import InputFile

_FORMATS = {
    "file": "plain text, one text a file",
    "paragraph": "plain text, one text a paragraph",
    "line": "plain text, one text a line",
    "jsonl": "JSON Lines",
    "json": "JSON",
    "csv": "CSV or TSV",
    "parquet": "Parquet",
}
_MOST_SHOWN = 20


@dataclass(frozen=True)
class InputSummary:
    """Files that are read alike. `records` is None where only workers read all of them."""

    first_file: str
    files: int
    format: str
    columns: Mapping[str, str] = field(default_factory=dict)  # By their roles, such as `text`.
    records: int | None = None
    classes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        files: Sequence[InputFile],
        layout: str,
        records: int | None = None,
        classes: Mapping[str, int] | None = None,
        **columns: str | Sequence[str] | None,
    ) -> "InputSummary":
        """Return the summary of `files`, with those of `columns` that were found."""
        named = {role: each if isinstance(each, str) else ", ".join(each) for role, each in columns.items() if each}
        return cls(files[0].name, len(files), _FORMATS.get(layout, layout), named, records, dict(classes or {}))

    def __str__(self) -> str:
        others = f" and {self.files - 1:,} more" * (self.files > 1)
        parts = [self.format, *(f"{role} from {column}" for role, column in self.columns.items())]
        if self.records is not None:
            parts.append(f"{self.records:,} kept")
        if self.classes:
            shown = [f"{name} ({count:,})" for name, count in sorted(self.classes.items())[:_MOST_SHOWN]]
            rest = len(self.classes) - len(shown)
            parts.append(f"classes {', '.join(shown)}" + f" and {rest:,} more" * bool(rest))
        return f"Reading {self.first_file}{others}: {'; '.join(parts)}"


def warn_of_idle(settings: Mapping[str, object], file: InputFile, warn: Callable[[str], None]) -> None:
    """Warn of each flag in `settings` whose value is true: it was given, and cannot apply."""
    for flag in filter(settings.get, settings):
        warn(f"{flag} does not apply to such files as {file.location}, and is not used.")
