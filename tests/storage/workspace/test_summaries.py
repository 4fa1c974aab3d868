import math
from dataclasses import dataclass, field
from typing import Any

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.commits import UnitStore
from spanwise.storage.workspace.summaries import read_summary, summary_values


@dataclass(frozen=True)
class Run:
    start: int
    stop: int


@dataclass(frozen=True)
class Summary:
    name: str
    loss: float | None
    runs: list[Run] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    gate: str | None = None


def stored(folder, summary):
    store = UnitStore(Location.parse(folder))
    fresh = store.attempt("key").commit(summary).summary
    return fresh, store.valid_output("key").typed(Summary).summary


def test_a_fresh_summary_and_a_reused_one_are_what_the_unit_returned(tmp_path):
    summary = Summary("caf\udce9.txt", math.inf, [Run(0, 5)], [{"caf\udce9": 1, "b": None}])  # A name that is no UTF-8.
    assert stored(tmp_path, summary) == (summary, summary)


def test_an_undefined_number_stays_undefined(tmp_path):
    assert all(math.isnan(each.loss) for each in stored(tmp_path, Summary("a", math.nan)))


def test_only_an_optional_field_is_left_out_when_it_is_none():
    assert summary_values(Summary("a", None)) == {"name": "a", "loss": None, "runs": [], "rows": []}
    assert summary_values(Summary("a", None, gate="g"))["gate"] == "g"


def test_a_stored_summary_may_have_other_keys_and_lack_those_with_defaults():
    assert read_summary(Summary, {"name": "a", "loss": 1, "warnings": []}) == Summary("a", 1.0)
