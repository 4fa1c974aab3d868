"""The units of a corpus: the runs of documents that were tokenised together, which keep their keys through merges."""

from dataclasses import dataclass

from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram.texts import Texts, TextsSummary


@dataclass(frozen=True)
class MergedUnit:
    key: str
    summary: TextsSummary


@dataclass(frozen=True)
class ShardSummary(TextsSummary):
    """A merged shard lists its units, which have its pieces. Any other shard is one unit, under the same key."""

    units: list[MergedUnit] | None = None


@dataclass(frozen=True)
class TextUnit:
    """A unit, with the output that holds it and the numbers there of its first token and its first document."""

    key: str
    summary: TextsSummary
    holder: Output
    start: int = 0
    first_document: int = 0

    def tokens(self) -> Tokens:
        """Return its documents' ids, each followed by the end-of-text id."""
        return Texts(self.holder).tokens[self.start : self.start + self.summary.size]

    def starts(self) -> Ints:
        """Return where each document starts in `tokens`, and last where they end."""
        return Texts(self.holder).starts[self.first_document :][: self.summary.documents + 1] - self.start


def units_of(shard: Output) -> list[TextUnit]:
    """Return a shard's units in order."""
    merged = shard.typed(ShardSummary).summary.units or [MergedUnit(shard.key, shard.typed(TextsSummary).summary)]
    holder = Output(shard.key, shard.folder, shard.files, None)  # A unit travels without the others' summaries.
    units = []
    start = 0
    first_document = 0
    for unit in merged:
        units.append(TextUnit(unit.key, unit.summary, holder, start, first_document))
        start += unit.summary.size
        first_document += unit.summary.documents
    return units
