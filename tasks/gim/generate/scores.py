"""What each kind of draft gained on a data set, and a figure of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spanwise.tasks.plotting import Figure, label, panels
from spanwise.tasks.rows import Rows, grouped
from spanwise.tasks.stats.intervals import ratio_intervals

# An output loops if more than this share of it repeats itself.
LOOPING = 0.25


def score_drafts(prompts: Sequence[Rows], seed: int) -> list[dict[str, Any]]:
    """Return a row for each draft, given each prompt's rows in the order of the drafts.

    The speed-up is in seconds for each token, since a sampled text may have another length under another draft.
    """
    tokens, passes, seconds, repeated = (
        np.array([[row[name] for row in rows] for rows in prompts], float)
        for name in ("tokens", "forward_passes", "seconds", "repeated_share")
    )
    scores = [
        {
            "draft": row["draft"],
            "lookup_tokens": row["lookup_tokens"],
            "prompts": len(prompts),
            "tokens": int(tokens[:, column].sum()),
            "tokens_per_pass": tokens[:, column].sum() / passes[:, column].sum(),
            "tokens_per_second": tokens[:, column].sum() / seconds[:, column].sum(),
            "looping": int((repeated[:, column] > LOOPING).sum()),
        }
        for column, row in enumerate(prompts[0])
    ]
    for plain in (column for column, row in enumerate(scores) if row["draft"] == "none"):
        speedups = ratio_intervals(tokens * (seconds / tokens)[:, [plain]], seconds, seed)
        for column, row in enumerate(scores):
            row |= {
                "speedup": speedups.value[column],
                "same_as_none": sum(rows[column]["same_as_none"] for rows in prompts),
            }
            if column != plain and len(prompts) > 1:
                row |= {"ci_low": speedups.low[column], "ci_high": speedups.high[column]}
    return scores


def draft_name(row: Mapping[str, Any]) -> str:
    """Return a row's draft as it is shown, such as `prompt-lookup 10`."""
    return f"{row['draft']} {row['lookup_tokens']}" if row["lookup_tokens"] else str(row["draft"])


def bars(scores: Rows, measure: str, title: str) -> Figure:
    """Return bars of one measure for each draft, with a panel for each data set."""
    groups = grouped(scores, "dataset")
    figure, axes = panels(list(groups), title, 0.9 + 0.3 * len(next(iter(groups.values()))))
    for dataset, panel in axes.items():
        rows = groups[dataset]
        panel.barh(list(map(draft_name, rows)), [row[measure] for row in rows], color=list(map(_colour, rows)))
        for place, row in enumerate(rows):
            if measure == "speedup" and "ci_low" in row:
                panel.plot([row["ci_low"], row["ci_high"]], [place, place], color="black")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(f"{label(dataset)} ({rows[0]['looping']} of {rows[0]['prompts']} loop)", fontsize=10)
        panel.invert_yaxis()
    return figure


def _colour(row: Mapping[str, Any]) -> str:
    return {"gim": "C1", "gim-tree": "C3", "none": "C7"}.get(row["draft"], "C0")
