"""What a workflow returns."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.workspace.layout import Workspace
from spanwise.storage.workspace.summaries import Summary, read_summary
from spanwise.workflows.registry import results_in


@dataclass(frozen=True)
class Run:
    """A finished run. `summary` holds its headline figures, and `table` reads its rows."""

    run_id: str
    workflow: str
    name: str
    workspace: str
    summary: dict[str, Any]
    timings: dict[str, float] = field(repr=False)
    warnings: list[str]

    @property
    def ok(self) -> bool:
        """False if the run finished without some of its trials, or of its steps."""
        return not self.summary.get("failed")

    @property
    def exit_code(self) -> int:
        """What the command exits with: 0 if all of it finished."""
        return int(self.summary.get("exit_code", not self.ok))

    def summary_as(self, summary_type: type[Summary]) -> Summary:
        """Return the summary as the dataclass that the workflow returned."""
        return read_summary(summary_type, self.summary)

    def table(self, name: str) -> pa.Table:
        """Return this run's rows of a result table."""
        from spanwise.storage.results.views import query

        results = results_in(Workspace.at(self.workspace))
        names = ["runs", *(table.name for table in results.tables)]
        if name not in names:
            raise InputError(f"there is no table {name!r}.\n{suggest(name, names)}")
        return query(results, f"from {name}", run_id=self.run_id)

    def _repr_html_(self) -> str | None:
        from spanwise.workflows.report.view import notebook_html

        return notebook_html(self)

    def as_json(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        about = {"run_id": self.run_id, "workflow": self.workflow, "name": self.name, "workspace": self.workspace}
        return about | self.summary | {"timings": self.timings, "warnings": self.warnings}
