"""What a run of `finetune` found: each variant against plain LoRA."""

from collections.abc import Iterator

from spanwise.tasks.rows import Row, grouped
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding, estimate, outcome_of, with_interval
from spanwise.workflows.finetune.tables import SWEPT_COLUMNS

_VARIANTS = {"off": "plain LoRA", "small": "small kernels", "large": "large kernels", "gim": "a GIM head"}


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield each task's own metric for each variant, in the order of the sweep."""
    for task, rows in grouped(run.rows("from finetune_comparison where headline"), "task").items():
        varied = [key for key in SWEPT_COLUMNS if len({row[key] for row in rows} - {None}) > 1]
        for row in [row for row in rows if row["difference"] is not None] or rows:
            settings = "".join(f", {key.replace('_', ' ')} {row[key]:g}" for key in varied if row[key] is not None)
            yield _finding(row, f"{_VARIANTS.get(row['variant'], row['variant'])} on {task}{settings}")


def _finding(row: Row, what: str) -> Finding:
    question = f"What is the score with {what}?"
    score = f"{row['metric'].replace('_', ' ').capitalize()} {with_interval(row['mean'], None, None)}"
    score += f" on {counted(row['examples'], 'example')} with {counted(row['seeds'], 'seed')}"
    if row["difference"] is None:
        return Finding(question, f"{score}.")
    outcome = outcome_of(row["ci_low"], row["ci_high"], lower_is_better=row["metric"] in ("perplexity", "loss"))
    if outcome == "untested" and row["difference"] == 0:
        outcome = "unclear"
    return Finding(question, f"{score}: {estimate(row, 'difference', '+.3f')} from plain LoRA.", "plain LoRA", outcome)
