"""The table of `run`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import FLOAT, TEXT, Table
from spanwise.tasks.rows import Row

STUDY_STEPS = Table("study_steps", step=TEXT, workflow=TEXT, status=TEXT, step_run_id=TEXT, seconds=FLOAT, error=TEXT)


@dataclass(frozen=True)
class StudySummary:
    steps: list[Row]
    failed: list[str]
    exit_code: int | None = None
