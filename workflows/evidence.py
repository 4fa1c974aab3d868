"""The spans behind a run's figures, for its report. Each workflow chooses its own, by a rule that the page states."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spanwise.storage.results.files import Results
from spanwise.storage.results.history import RecordedRun
from spanwise.storage.results.views import query
from spanwise.storage.workspace.summaries import Summary, read_summary
from spanwise.tasks.rows import Row

_MOST_EXHIBITS = 12
_LONGEST_TEXT = 1500


@dataclass(frozen=True)
class Exhibit:
    caption: str
    stretches: list[tuple[str, str]]  # Each is a text with its look: `plain`, `match`, `next` or `label`.
    beside: Sequence[tuple[str, str]] = ()  # Those of a second text, to compare.


@dataclass(frozen=True)
class Evidence:
    rule: str
    exhibits: list[Exhibit]


@dataclass(frozen=True)
class StoredRun:
    """A run, with the results that hold its rows."""

    results: Results
    record: RecordedRun

    def summary_as(self, summary_type: type[Summary]) -> Summary:
        """Return its summary as the dataclass that the workflow returned."""
        return read_summary(summary_type, self.record.summary)

    def rows(self, sql: str, **parameters: object) -> list[Row]:
        """Return the rows of a query that sees this run alone. It names its `parameters` as `$name`."""
        return list(query(self.results, sql, parameters, run_id=self.record.run_id).to_pylist())

    def examples(self, sql: str) -> list[Row]:
        """Return the first few rows of a query, in which each `?` stands for the run's id."""
        parameters = [self.record.run_id] * sql.count("?")
        return list(query(self.results, f"{sql} limit {_MOST_EXHIBITS}", parameters).to_pylist())


def marked(text: str, spans: Iterable[Sequence[int]] | None = None) -> list[tuple[str, str]]:
    """Return the stretches of `text`, with each span from a start to an end lit. Default: all of it."""
    text = text[:_LONGEST_TEXT]
    stretches = []
    done = 0
    for start, end in sorted(map(tuple, [(0, len(text))] if spans is None else spans)):
        stretches += [(text[done : max(start, done)], "plain"), (text[max(start, done) : end], "match")]
        done = max(done, end)
    return [stretch for stretch in [*stretches, (text[done:], "plain")] if stretch[0]]
