"""Ray jobs, for a person."""

import pyarrow as pa
from rich.console import Console

from spanwise.workflows.display import printable, status_text, text_table
from spanwise.workflows.engine.jobs_api import Submission


def show(console: Console, result: Submission | pa.Table) -> None:
    """Print the list of jobs, or what one of them printed."""
    if isinstance(result, pa.Table):
        jobs = result.to_pylist()
        rows = [[job["job_id"], status_text(job["status"]), job["started_at"], job["command"][:100]] for job in jobs]
        console.print(text_table(["job_id", "status", "started (UTC)", "command"], rows))
    elif result.output:
        safe = result.output if result.result else "\n".join(map(printable, result.output.split("\n")))
        console.print(safe, soft_wrap=True)
    elif result.status == "submitted":
        console.print(result.job_id)
    elif result.status == "stopped":
        console.print(f"{result.job_id} was stopped.")
