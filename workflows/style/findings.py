"""What a run of `style` found: how well the kernels tell the labels apart, against chance and the other features."""

from collections.abc import Iterator

from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding, Outcome

_KERNELS = {"twiker": "the trained kernels", "gradient": "the kernels' gradients"}
_ROUNDING = 1e-6  # Few parts have few V-measures, so the score often equals the bound.


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield a finding for each feature of the kernels, or if there is none for each other."""
    rows = run.rows("from style_scores where v_measure is not null")
    controls = [row for row in rows if row["features"] not in _KERNELS]
    best = max(controls, key=lambda row: row["v_measure"], default=None)
    for row in [row for row in rows if row["features"] in _KERNELS] or rows:
        name = _KERNELS.get(row["features"], f"the features {row['features']}")
        answer = f"They cluster {row['parts']} parts with a V-measure of {row['v_measure']:.2f}"
        outcome: Outcome = "untested"
        if (bound := row["v_chance_high"]) is not None:
            answer += f"; chance gives {row['v_chance']:.2f}, and up to {bound:.2f} in 95% of shuffles"
            outcome = "better" if row["v_measure"] > bound + _ROUNDING else "unclear"
        if best and row not in controls:
            answer += f". The best control, {best['features']}, has {best['v_measure']:.2f}"
        yield Finding(f"Do {name} tell the styles apart?", f"{answer}.", "chance", outcome)
