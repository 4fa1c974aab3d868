"""The findings of `doctor`, for a person."""

from rich.console import Console
from rich.text import Text

from spanwise.workflows.display import counted, printable, text_table
from spanwise.workflows.doctor.run import Diagnosis

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def show(console: Console, diagnosis: Diagnosis) -> None:
    """Print each node's findings, with a remedy for each that is not in order."""
    for node in diagnosis.nodes:
        console.print(printable(f"{node.host} ({node.node})"), style="bold")
        rows = [
            [each.check, Text(each.status, _STYLES[each.status]), f"{each.detail.rstrip('.')}. {each.remedy}".strip()]
            for each in node.findings
        ]
        console.print(text_table(["check", "status", "finding"], rows), "")
    statuses = [finding.status for node in diagnosis.nodes for finding in node.findings]
    console.print(f"{counted(statuses.count('error'), 'error')}, {counted(statuses.count('warning'), 'warning')}.")
