"""A study, for a person."""

from rich.console import Console

from spanwise.workflows.display import footer, status_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.study.run import StudyPlan
from spanwise.workflows.study.tables import StudySummary


def show(console: Console, study: Run | StudyPlan) -> None:
    """Print how each step ended, or what it has left to do."""
    if isinstance(study, StudyPlan):
        rows = [
            [each.step, each.workflow, ", ".join(each.needs), status_text(each.status), each.left]
            for each in study.steps
        ]
        console.print(text_table(["step", "workflow", "needs", "status", "left"], rows))
        return
    rows = [
        [row["step"], row["workflow"], status_text(row["status"]), round(row["seconds"]), row["step_run_id"] or ""]
        for row in study.summary_as(StudySummary).steps
    ]
    console.print(text_table(["step", "workflow", "status", "seconds", "run_id"], rows))
    console.print(f"`spanwise report {study.run_id}` puts it all on one page.")
    footer(console, study, "study_steps")
