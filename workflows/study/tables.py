"""The table of `run`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import FLOAT, TEXT, Table, describe
from spanwise.tasks.rows import Row

STUDY_STEPS = Table("study_steps", step=TEXT, workflow=TEXT, status=TEXT, step_run_id=TEXT, seconds=FLOAT, error=TEXT)

describe(
    {STUDY_STEPS: "A step of a study."},
    {
        "step": "Its name.",
        "workflow": "Its command.",
        "status": "`finished`, `failed` or `skipped`.",
        "step_run_id": "The step's own run.",
        "seconds": "How long it took.",
        "error": "Why it did not finish.",
    },
)


@dataclass(frozen=True)
class StudySummary:
    steps: list[Row]
    failed: list[str]
    exit_code: int | None = None
