"""Comparing two runs: the settings that differ, and paired differences over the items that both scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.results.files import Results
from spanwise.storage.results.history import RecordedRun
from spanwise.storage.results.views import query
from spanwise.tasks.rows import Row, grouped_by
from spanwise.tasks.stats.intervals import ratio_intervals
from spanwise.workflows.findings import FEWEST_ITEMS
from spanwise.workflows.registry import all_commands
from spanwise.workflows.spec import Pairing

# They say where and under what name a run ran, and not what it did.
_INCIDENTAL = ("name", "workspace", "address", "workers", "dry_run")
_MOST_BLOCKS = 2000  # More are put into so many groups at random.


@dataclass(frozen=True)
class Difference:
    """The mean of a measure in each run over the `items` that both have, and the second's less the first's."""

    step: str
    measure: str
    group: str
    items: int
    first: float
    second: float
    difference: float
    ci_low: float | None
    ci_high: float | None

    @property
    def is_clear(self) -> bool:
        """Whether its interval excludes zero."""
        return self.ci_low is not None and self.ci_high is not None and not self.ci_low <= 0 <= self.ci_high


@dataclass(frozen=True)
class Comparison:
    """settings, metrics: both runs' values of each one that differs. Settings include the versions of what was used."""

    first: str
    second: str
    settings: dict[str, tuple[Any, Any]]
    differences: list[Difference]
    metrics: dict[str, tuple[Any, Any]]


def compare(
    results: Results, first: RecordedRun, second: RecordedRun, steps: list[tuple[RecordedRun, RecordedRun]]
) -> Comparison:
    """Compare two runs of one workflow. steps: for two studies, the runs of the steps that both have."""
    if first.run_id == second.run_id:
        raise InputError(f"both mean the run {first.run_id}.\nGive their ids, which `spanwise runs` lists.")
    if first.workflow != second.workflow:
        raise InputError(
            f"a run of {first.workflow} cannot be compared with one of {second.workflow}.\nName two alike."
        )
    settings: dict[str, tuple[Any, Any]] = {}
    metrics: dict[str, tuple[Any, Any]] = {}
    differences: list[Difference] = []
    for one, other in steps or [(first, second)]:
        step = one.name if steps else ""
        prefix = f"{step}: " * bool(step)
        settings |= {prefix + key: pair for key, pair in _differing(_settings(one), _settings(other))}
        measured = _differing(one.metrics, other.metrics)
        metrics |= {prefix + key: pair for key, pair in measured if not key.startswith("seconds/")}
        spec = all_commands().get(one.workflow)
        for pairing in spec.pairings if spec else ():
            differences += _paired(results, pairing, one.run_id, other.run_id, step)
    return Comparison(first.run_id, second.run_id, settings, differences, metrics)


def _settings(run: RecordedRun) -> dict[str, Any]:
    versions = {f"version of {name}": value for name, value in run.inputs.items()}
    versions |= {f"package {name}": value for name, value in run.environment.get("packages", {}).items()}
    return {key: value for key, value in run.config.items() if key not in _INCIDENTAL} | versions


def _differing(first: dict[str, Any], second: dict[str, Any]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    return ((key, (first.get(key), second.get(key))) for key in first | second if first.get(key) != second.get(key))


def _paired(results: Results, pairing: Pairing, first: str, second: str, step: str) -> Iterator[Difference]:
    runs = {"first": first, "second": second}
    table = pairing.table.name
    # A setting of which each run has one value is what is being compared, and must not keep their rows apart.
    counts = "".join(f", count(distinct {column}) as {column}" for column in pairing.groups)
    distinct = query(results, f"select run_id{counts} from {table} where run_id in ($first, $second) group by 1", runs)
    groups = [
        name for name in pairing.groups if name not in pairing.settings or max([0, *distinct[name].to_pylist()]) > 1
    ]
    keys = ", ".join([*groups, *pairing.items])
    both = query(
        results,
        f"""with by_item as (
            select {keys}, hash({pairing.block or keys}) % {_MOST_BLOCKS} as block,
                avg(({pairing.value})::double) filter (run_id = $first) as first,
                avg(({pairing.value})::double) filter (run_id = $second) as second
            from {table} where run_id in ($first, $second) group by all
        )
        select {"".join(f"{name}, " for name in groups)} count(*) as items, sum(first) as first, sum(second) as second
        from by_item where first is not null and second is not null
        group by {", ".join([*groups, "block"])} order by all""",
        runs,
    )

    def label(row: Row) -> str:
        named = (
            f"{name} {row[name]}" if name in pairing.settings else row[name] for name in groups if row[name] is not None
        )
        return ", ".join(named)

    for group, blocks in grouped_by(both.to_pylist(), label).items():
        items, ones, others = np.array([[row[name] for name in ("items", "first", "second")] for row in blocks]).T
        gap = ratio_intervals((others - ones)[:, None], items[:, None], seed=0).at(0)
        if len(blocks) < FEWEST_ITEMS:
            gap = gap[0], None, None
        count = int(items.sum())
        yield Difference(
            step, pairing.measure, group, count, float(ones.sum() / count), float(others.sum() / count), *gap
        )
