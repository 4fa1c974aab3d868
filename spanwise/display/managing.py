"""Studies, jobs, runs and the workspace's contents, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pyarrow as pa
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from spanwise.display.data import column_names, rows
from spanwise.display.runs import footer
from spanwise.display.tables import table
from spanwise.display.text import counted, printable
from spanwise.workflows.engine.result import Run

if TYPE_CHECKING:
    from spanwise.workflows.admin.removal import Removal
    from spanwise.workflows.admin.report import Report
    from spanwise.workflows.admin.verify import Verification
    from spanwise.workflows.study.run import Outlook
    from spanwise.workflows.submit.run import Submission

_MOST_ROWS = 1000
_STYLES = dict.fromkeys(("finished", "succeeded", "done", "valid"), "green") | {"running": "cyan", "failed": "red"}


def show_study(console: Console, study: Run | Outlook) -> None:
    if not isinstance(study, Run):
        found = [[s.step, s.workflow, ", ".join(s.needs), _status(s.status), s.left] for s in study.steps]
        console.print(table(["step", "workflow", "needs", "status", "left"], found))
        return
    found = [
        [row["step"], row["workflow"], _status(row["status"]), round(row["seconds"]), row["step_run_id"] or ""]
        for row in study.summary["steps"]
    ]
    console.print(table(["step", "workflow", "status", "seconds", "run_id"], found))
    console.print(f"`spanwise report {study.run_id}` puts it all on one page.")
    footer(console, study, "study_steps")


def show_jobs(console: Console, found: Submission | pa.Table) -> None:
    if isinstance(found, pa.Table):
        listed = [
            [job["job_id"], _status(job["status"]), job["started_at"], job["command"][:100]]
            for job in found.to_pylist()
        ]
        console.print(table(["job_id", "status", "started (UTC)", "command"], listed))
    elif found.output:
        console.print(
            found.output if found.result else "\n".join(map(printable, found.output.split("\n"))), soft_wrap=True
        )
    elif found.status == "submitted":
        console.print(found.job_id)
    elif found.status == "stopped":
        console.print(f"{found.job_id} was stopped.")


def show_report(console: Console, report: Report) -> None:
    for path in dict.fromkeys((report.path, report.kept)):
        console.print(printable(path), soft_wrap=True)


def show_usage(console: Console, items: pa.Table) -> None:
    found = [
        [row["item"], Text(decimal(row["bytes"]), justify="right"), row["modified"], row["note"]]
        for row in items.to_pylist()
    ]
    console.print(table(["item", "size", "modified (UTC)", "note"], found))


def show_removal(console: Console, removal: Removal) -> None:
    show_usage(console, removal.items)
    items, freed = counted(len(removal.items), "item"), removal.freed_bytes
    console.print(f"{items} would be removed." if freed is None else f"Removed {items}, which freed {decimal(freed)}.")


def show_runs(console: Console, runs: pa.Table) -> None:
    def row(run: dict[str, Any]) -> list[Any]:
        seconds = round((run["finished_at"] - run["started_at"]).total_seconds(), 1) if run["finished_at"] else ""
        return [
            run["run_id"],
            run["workflow"],
            run["name"],
            _status(run["status"]),
            seconds,
        ]

    console.print(table(["run_id", "workflow", "name", "status", "seconds"], map(row, runs.to_pylist())))


def show_rows(console: Console, result: pa.Table) -> None:
    console.print(table(column_names(result), rows(result.slice(0, _MOST_ROWS))))
    if len(result) > _MOST_ROWS:
        console.print(f"These are the first {_MOST_ROWS:,} of {len(result):,} rows; --json prints all.", style="dim")


def show_verification(console: Console, verification: Verification) -> None:
    for problem in verification.problems:
        console.print(
            Text.assemble((problem.subject, "bold red"), f": {printable(problem.fault)}.\n  {problem.remedy}")
        )
    console.print(f"Checked {counted(verification.checked, 'part')}: {len(verification.problems) or 'none'} damaged.")


def _status(status: str) -> Text:
    return Text(status, _STYLES.get(status, "yellow"))
