"""What a run of `embed` made."""

from spanwise.workflows.display import counted
from spanwise.workflows.embed.tables import EmbedSummary
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding


def findings(run: StoredRun) -> list[Finding]:
    """Return the fuzzy index's size."""
    built = run.summary_as(EmbedSummary)
    parts = f"{counted(built.parts, 'part')} ({built.parts_reused} reused)"
    size = f"{counted(built.positions, 'position')} in {parts}, {built.bytes / 1e6:,.1f} MB"
    return [Finding("", f"The fuzzy index of {run.record.name}: {size}.")]
