"""What a run of `trace` found."""

from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding
from spanwise.workflows.trace.tables import TraceSummary


def findings(run: StoredRun) -> list[Finding]:
    """Return how much of all the texts lies in a span."""
    summary = run.summary_as(TraceSummary)
    datasets = summary.datasets
    tokens, items, with_spans = (sum(row[name] for row in datasets) for name in ("tokens", "items", "items_with_spans"))
    covered = sum(row["tokens"] * (row["coverage"] or 0) for row in datasets) / max(1, tokens)
    longest = max(row["longest"] for row in datasets)
    answer = f"{covered:.1%} of {counted(tokens, 'token')}{' as rare spans' * summary.rare}, "
    answer += f"in {with_spans:,} of {counted(items, 'text')}. "
    answer += f"The longest match has {counted(longest, 'token')}."
    return [Finding(f"How much of the text is verbatim in {run.record.config['index']}?", answer)]
