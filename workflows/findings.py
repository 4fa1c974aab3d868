"""Findings: what a run asked and what it found, in plain sentences that are made from its numbers."""

from dataclasses import dataclass
from typing import Any, Literal

from spanwise.tasks.rows import Rows

Outcome = Literal["better", "worse", "unclear", "untested"]

MOST_FINDINGS = 6
# Fewer items all fall on one side by chance more than once in twenty, however narrow their bootstrap is.
FEWEST_ITEMS = 6

_VERDICTS: dict[Outcome, str] = {
    "better": "Beats {}.",
    "worse": "Worse than {}.",
    "unclear": "No clear difference from {}.",
    "untested": "Too little data to judge it against {}.",
}


@dataclass(frozen=True)
class Finding:
    """A question with its answer. Where there is a `baseline`, the `outcome` says how the result compares with it."""

    question: str
    answer: str
    baseline: str = ""
    outcome: Outcome | None = None

    @property
    def verdict(self) -> str:
        """The outcome as a sentence, or an empty text."""
        return _VERDICTS[self.outcome].format(self.baseline) if self.outcome else ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.question, self.answer, self.verdict]))


def outcome_of(low: float | None, high: float | None, baseline: float = 0, *, lower_is_better: bool = False) -> Outcome:
    """Return on which side of `baseline` an interval lies."""
    if low is None or high is None:
        return "untested"
    if low <= baseline <= high:
        return "unclear"
    if low == high:  # Every resample agreed, which says nothing of other data.
        return "untested"
    return "better" if (low > baseline) != lower_is_better else "worse"


def with_interval(value: float | None, low: float | None, high: float | None, form: str = ".3f", unit: str = "") -> str:
    """Return a value and its `unit`, with its interval in brackets, if it has one."""
    if value is None:
        return "undefined"
    if low is None or high is None or low == high:
        return f"{value:{form}}{unit}"
    return f"{value:{form}}{unit} ({low:{form}} to {high:{form}})"


def estimate(row: Any, column: str, form: str = ".3f") -> str:
    """Return a row's `column`, with its `ci_low` and `ci_high`."""
    return with_interval(row.get(column), row.get("ci_low"), row.get("ci_high"), form)


def first_of(rows: Rows, column: str, *wanted: str) -> str | None:
    """Return the first of `wanted` that a row has. The order is fixed, so that no finding is picked for its score."""
    present = {row[column] for row in rows}
    return next((name for name in wanted if name in present), None)
