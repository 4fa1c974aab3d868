"""A run of `agreement`, for a person."""

from rich.console import Console

from spanwise.workflows.agreement.tables import AgreementSummary
from spanwise.workflows.display import counted, footer, interval_text, number_text, text_table
from spanwise.workflows.engine.result import Run


def show(console: Console, run: Run) -> None:
    """Print each measure for GIM's spans, beside its baselines."""
    summary = run.summary_as(AgreementSummary)
    console.print(f"{counted(summary.positions, 'position')}; GIM and the model predict alike at {summary.alike}")
    baselines = "random", "recent"
    rows = []
    for row in summary.scores:
        values = [number_text(row[name]) for name in ("gim", *baselines)]
        bounds = [{"ci_low": row[f"{name}_low"], "ci_high": row[f"{name}_high"]} for name in baselines]
        rows.append([row["measure"], row["scope"], *values, *map(interval_text, bounds)])
    names = ["measure", "tokens", "GIM's spans", "random", "recent", "GIM less random", "GIM less recent"]
    console.print("", text_table(names, rows))
    footer(console, run, "agreement_scores, agreement_positions, attributions")
