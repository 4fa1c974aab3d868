"""Means over the positions, with paired intervals."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from spanwise.tasks.gim.agreement.cases import MATCHES
from spanwise.tasks.rows import Rows, grouped
from spanwise.tasks.stats.intervals import ratio_intervals

BASELINES = ("random", "recent")


def score_agreement(positions: Rows, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the rows of `agreement_scores`, from those of `agreement_positions`."""
    for measure, measured in grouped(positions, "measure").items():
        for (scope, rows), matches, predictions in product(
            grouped(measured, "scope").items(), ["all", *MATCHES], ["all", "alike"]
        ):
            selected = [
                row for row in rows if matches in ("all", row["matches"]) and (predictions == "all" or row["alike"])
            ]
            if selected:
                about = {"measure": measure, "scope": scope, "matches": matches, "predictions": predictions}
                yield about | {"positions": len(selected)} | _means(selected, seed)


def _means(rows: Rows, seed: int) -> dict[str, float | None]:
    values = np.array([[row[name] for name in ("gim", *BASELINES)] for row in rows])
    gaps = ratio_intervals(values[:, :1] - values[:, 1:], np.ones((len(rows), len(BASELINES))), seed)
    means = dict(zip(("gim", *BASELINES), values.mean(0).tolist(), strict=True))
    for name, low, high in zip(BASELINES, gaps.low.tolist(), gaps.high.tolist(), strict=True):
        means |= {f"{name}_low": low, f"{name}_high": high}
    return {name: None if np.isnan(value) else value for name, value in means.items()}
