"""Whether two runs have the same results."""

import pytest

from spanwise.storage.results.views import query
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.registry import all_tables, results_in

# What tells where or how fast a run went. The lengths of GIM's drafts follow the clock.
_INCIDENTAL_TABLES = {"timings", "input_files", "brain_maps", "draft_spans", "study_steps"}
_INCIDENTAL = {"run_id", "seconds", "node", "gpu_ids", "metrics", "adapter", "forward_passes", "speedup", "fuzzy_index"}
_TIMED = {
    "generation_scores": {"tokens_per_pass", "tokens_per_second", "ci_low", "ci_high"},
    "generations": {"earlier_prompts"},
}


def results(workspace, run_id):
    found = {}
    for table in (table for table in all_tables() if table.name not in _INCIDENTAL_TABLES):
        if any(
            entry.location.name.startswith(run_id) for entry in (Workspace.at(workspace).results / table.name).entries()
        ):
            kept = [field for field in table.schema if field.name not in _INCIDENTAL | _TIMED.get(table.name, set())]
            names = [f'"{field.name}"' for field in sorted(kept, key=lambda field: "double" in str(field.type))]
            sql = f"select {', '.join(names)} from {table.name} where run_id = '{run_id}' order by all"
            found[table.name] = query(results_in(Workspace.at(workspace)), sql).to_pydict()
    return found


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for table, columns in expected.items():
        for name, values in columns.items():
            close = [pytest.approx(each, 1e-4, 1e-5) if isinstance(each, float) else each for each in _flat(values)]
            assert _flat(found[table][name]) == close, (table, name)


def _flat(values):
    return [item for value in values for item in (_flat(value) if isinstance(value, list) else [value])]
