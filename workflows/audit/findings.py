"""What a run of `audit` found: each benchmark's leaks, and what they do to a model's score."""

from collections.abc import Iterator

from spanwise.workflows.audit.tables import AuditSummary
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding, estimate, outcome_of, with_interval


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield the benchmarks from the most contaminated on."""
    summary = run.summary_as(AuditSummary)
    for row in sorted(summary.datasets, key=lambda row: -row["rate"]):
        answer = f"Contaminated: {row['contaminated']:,} of {counted(row['items'], 'item')} ({row['rate']:.1%}). "
        answer += f"Partial: {row['partial']:,}. "
        answer += f"Too short to judge: {row['too_short']:,}. " if row["too_short"] else ""
        answer += f"The leaks are in {row['documents']:,} of {counted(summary.documents, 'document')}."
        yield Finding(f"Has {row['dataset']} leaked into the corpus?", answer)
        for score in summary.scores:
            if (score["dataset"], score["subset"]) == (row["dataset"], "contaminated") and "difference" in score:
                low = score.get("difference_low")
                high = score.get("difference_high")
                gain = with_interval(score["difference"], low, high, "+.3f")
                answer = f"Its {score['metric']} on them is {estimate(score, 'mean')}: {gain} from the clean ones."
                question = f"Does the model do better on the contaminated items of {row['dataset']}?"
                yield Finding(question, answer, "its score on clean items", outcome_of(low, high))
