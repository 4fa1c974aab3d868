"""What a run of `encode` found: whether responses are predicted at all, and what induction adds."""

from collections.abc import Iterator
from statistics import fmean

from spanwise.tasks.rows import Rows, grouped
from spanwise.workflows.display import counted
from spanwise.workflows.encode.tables import EncodeSummary
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding, estimate, outcome_of


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield the group's findings if there are any, and otherwise each subject's."""
    summary = run.summary_as(EncodeSummary)
    if summary.group:
        overall = [row for row in summary.group if not row["region"]]
        people = counted(overall[0]["subjects"], "subject")
        yield from _findings(overall, summary.group_differences or [], people)
        return
    for subject, scores in grouped(summary.scores, "subject").items():
        differences = [row for row in summary.differences if row["subject"] == subject]
        yield from _findings(scores, differences, f"{counted(scores[0]['voxels'], summary.voxel_noun)} of {subject}")


def _findings(scores: Rows, differences: Rows, where: str) -> Iterator[Finding]:
    main = scores[0]
    answer = f"Mean r {estimate(main, 'r')} in {where}, from {main['model'].replace('+', ', ')}."
    outcome = outcome_of(main.get("ci_low"), main.get("ci_high"))
    yield Finding("Are held-out responses predicted?", answer, "chance", outcome)

    groups = main["model"].split("+")
    words = "+".join(group for group in groups if group != "induction")
    mean_r = {model: fmean(row["r"] or 0 for row in rows) for model, rows in grouped(scores, "model").items()}
    against = {row["against"]: row for row in differences if row["model"] == main["model"]}
    # A forecast reads past responses, so the words alone are no fair baseline for it.
    controls = [name for name in against if name.startswith(f"{words}+") and "induction" not in name.split("+")]
    shuffled = [name for name in controls if name.endswith("+shuffled-words")]
    control = max(shuffled or controls, key=mean_r.__getitem__, default=words)
    if "induction" in groups and (row := against.get(control)):
        baseline = f"the control {control.rpartition('+')[2]}" if controls else "the words alone"
        answer = f"Mean r differs by {estimate(row, 'difference', '+.3f')} from that of {baseline}."
        outcome = outcome_of(row.get("ci_low"), row.get("ci_high"))
        yield Finding("Do GIM's induction features help?", answer, baseline, outcome)
