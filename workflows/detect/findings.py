"""What a run of `detect` found."""

from spanwise.workflows.detect.tables import DetectSummary
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding

_MOST_NAMED = 5


def findings(run: StoredRun) -> list[Finding]:
    """Return how many documents have each of the commonest concepts."""
    summary = run.summary_as(DetectSummary)
    commonest = sorted(summary.concepts, key=lambda row: -row["detected"])
    named = ", ".join(f"{row['concept']} in {row['detected']:,}" for row in commonest[:_MOST_NAMED])
    others = f", and {len(commonest) - _MOST_NAMED:,} rarer concepts" * (len(commonest) > _MOST_NAMED)
    question = f"What does {summary.detector.partition('@')[0]} find in {counted(summary.documents, 'document')}?"
    return [Finding(question, f"It finds {named}{others}.")]
