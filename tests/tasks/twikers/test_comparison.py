"""When a difference from `off` has no interval, and what the user is told."""

from types import SimpleNamespace

import pyarrow as pa
import pytest

from spanwise.storage.readers.finetune.layouts import Layout
from spanwise.tasks.twikers.finetune.comparison import compare
from spanwise.tasks.twikers.finetune.encoding import Task
from spanwise.workflows.finetune import report, view


def accuracy_of_small(off, small):
    def predictions(right):
        ones = [1] * len(right)
        return {0: pa.table({"target": ones, "predicted": right, "loss": ones, "tokens": ones})}

    rows = compare(Task(Layout("choice", ("text",)), 8, 8), {"off": predictions(off), "small": predictions(small)})
    (row,) = (row for row in rows if (row["variant"], row["metric"]) == ("small", "accuracy"))
    warnings = []
    report._warn_of_missing_intervals(SimpleNamespace(warn=warnings.append), [row | {"task": "quiz"}])
    return row, warnings


@pytest.mark.parametrize(
    ("off", "small", "difference", "warning"),
    [
        ([0, 1] * 9 + [0], [1] * 19, 10 / 19, "quiz has 19 scored examples, too few for an interval"),
        ([0, 1] * 50, [0, 1] * 50, 0, "gives small the same difference from off in accuracy"),
        ([0] * 100, [1] * 100, 1, "gives small the same difference from off in accuracy"),
    ],
)
def test_too_few_examples_or_no_spread_give_a_warning_and_no_interval(off, small, difference, warning):
    row, (found,) = accuracy_of_small(off, small)
    assert (row["difference"], row["ci_low"], row["ci_high"]) == (pytest.approx(difference), None, None)
    assert warning in found
    assert view._difference_texts(row) == (f"{difference:+.3f}", "")


def test_twenty_examples_have_an_interval():
    row, warnings = accuracy_of_small([0, 1] * 10, [1] * 20)
    assert (row["ci_low"] < 0.5 < row["ci_high"], warnings) == (True, [])


def test_a_narrow_interval_is_shown_with_enough_decimals():
    row = {"difference": 6.4e-5, "ci_low": -9e-6, "ci_high": 2.6e-4}
    assert view._difference_texts(row) == ("+0.0001", "-0.0000 to +0.0003")
