"""What a run of `evaluate` found: each method against its baseline, on the same tokens."""

from collections.abc import Iterator

import numpy as np

from spanwise.tasks.stats.intervals import ratio_intervals
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding, first_of, outcome_of, with_interval

_NAMES = {
    "infinigram": "Infini-gram",
    "exact": "exact matching in the context",
    "fuzzy": "fuzzy matching in the context",
    "corpus-fuzzy": "fuzzy matching in the corpus",
    "gim": "GIM",
    "mixture": "GIM's mixture",
    "llm": "the language model alone",
    "llm+corpus": "the language model with the corpus",
}
# Neighbouring tokens are alike, so blocks of them are resampled. Many blocks are put into fewer groups at random.
_BLOCKS = """
select count(*) filter (method = $method) as tokens,
    count(*) filter (method = $method and correct) as method,
    count(*) filter (method = $baseline and correct) as baseline
from predictions where context_length = $length and coalesce(threshold = $threshold, true)
group by hash(dataset, document, position // $block) % 2000 order by all
"""


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield the accuracies over all the data sets, at the longest context and the first threshold."""
    scores = run.rows("from lm_scores")
    length = max(row["context_length"] for row in scores)
    threshold = next((row["threshold"] for row in scores if row["threshold"] is not None), 0)
    block = int(np.clip(min(row["tokens"] for row in scores) // 32, 16, 512))
    baseline = first_of(scores, "method", "infinigram", "exact")
    against = {"mixture": baseline, "gim": baseline, "llm+corpus": first_of(scores, "method", "llm")}
    pairs = {method: against[method] for method in against if first_of(scores, "method", method)}
    for method, other in (pairs or {scores[-1]["method"]: None}).items():
        blocks = run.rows(_BLOCKS, method=method, baseline=other, length=length, threshold=threshold, block=block)
        tokens, ours, theirs = np.array([list(row.values()) for row in blocks], float).T
        estimates = ratio_intervals(
            np.stack([ours, theirs, 100 * (ours - theirs)], 1), np.stack([tokens] * 3, 1), seed=0
        )
        accuracy, (their_accuracy, *_), (difference, low, high) = map(estimates.at, range(3))
        question = f"How often does {_NAMES[method]} predict the next token?"
        answer = f"In {with_interval(*accuracy, '.1%')} of {counted(int(tokens.sum()), 'token')}"
        if other:
            gain = with_interval(difference, low, high, "+.1f", " points")
            answer += f", against {their_accuracy:.1%} for {_NAMES[other]}: {gain}."
            yield Finding(question, answer, _NAMES[other], outcome_of(low, high))
        else:
            yield Finding(question, f"{answer}.")
