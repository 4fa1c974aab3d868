"""What a run of `agreement` found: GIM's spans against other tokens, by the model's own attributions."""

from collections.abc import Iterator

from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import FEWEST_ITEMS, Finding, outcome_of, with_interval

_BASELINES = {"random": "random spans", "recent": "the most recent tokens"}


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield the first measure against each baseline, over the tokens with content if any have a value."""
    overall = "from agreement_scores where matches = 'all' and predictions = 'all' and gim is not null"
    for row in run.rows(f"{overall} order by scope = 'all', measure limit 1"):
        for column, baseline in _BASELINES.items():
            is_enough = row["positions"] >= FEWEST_ITEMS
            low, high = (row[f"{column}_{end}"] if is_enough else None for end in ("low", "high"))
            gain = with_interval(row["gim"] - row[column], low, high, "+.3f")
            scores = f"{row['gim']:.3f}, against {row[column]:.3f} for {baseline}: {gain}"
            answer = f"At {counted(row['positions'], 'position')}, {row['measure']} gives them {scores}."
            yield Finding("Does the language model rely on GIM's spans?", answer, baseline, outcome_of(low, high))
