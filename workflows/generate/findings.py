"""What a run of `generate` found: the speed of drafting against plain decoding."""

from collections.abc import Iterator

from spanwise.tasks.rows import grouped
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import FEWEST_ITEMS, Finding, estimate, first_of, outcome_of


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield a finding for each data set, with a caution where outputs loop, since those are easy to draft."""
    for dataset, rows in grouped(run.rows("from generation_scores"), "dataset").items():
        draft = first_of(rows, "draft", "gim-tree", "gim") or rows[-1]["draft"]
        row = next(row for row in rows if row["draft"] == draft)
        prompts = counted(row["prompts"], "prompt")
        passes = f"{row['tokens_per_pass']:.2f} tokens a pass"
        if draft == "none" or row["speedup"] is None:
            speed = f"{row['tokens_per_second']:.1f} tokens a second and {passes}"
            yield Finding(f"How fast is decoding on {dataset}?", f"With the draft {draft}, {speed}, over {prompts}.")
            continue
        if row["prompts"] < FEWEST_ITEMS:
            row = row | {"ci_low": None, "ci_high": None}
        answer = f"{estimate(row, 'speedup', '.2f')} times as fast, at {passes}; "
        answer += f"the text is the same for {row['same_as_none']} of {prompts}."
        answer += f" It loops in {row['looping']}, which flatters drafting." * bool(row["looping"])
        outcome = outcome_of(row["ci_low"], row["ci_high"], 1)
        yield Finding(
            f"Does drafting with {draft} speed up the model, on the data set {dataset}?",
            answer,
            "plain decoding",
            outcome,
        )
