"""What a run of `distill` made."""

from spanwise.workflows.display import counted
from spanwise.workflows.distill.tables import DistillSummary
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding


def findings(run: StoredRun) -> list[Finding]:
    """Return the matcher's version and its loss."""
    trained = run.summary_as(DistillSummary)
    training = f"{counted(trained.steps, 'step')} on {counted(trained.tokens, 'token')}"
    loss = f"validation loss {trained.validation_loss:.3f}"
    return [Finding("", f"The matcher {run.record.name}@{trained.version}: {training}, {loss}.")]
