"""The figures of an audit."""

from spanwise.tasks.plotting import Figure, label, panels
from spanwise.tasks.rows import Rows, grouped

_BARS = {
    "contaminated": ("contaminated", "C3"),
    "partial": ("partial", "C1"),
    "too_short": ("too short to judge", "C0"),
    "any_13_gram": ("any 13-gram", "0.7"),
    "any_12_gram": ("any 12-gram", "0.7"),
    "any_50_characters": ("any 50 characters", "0.7"),
}


def verdict_bars(rates: Rows) -> Figure:
    """Return each benchmark's shares of verdicts, over the shares that other rules flag."""
    worst_first = sorted(rates, key=lambda row: -row["rate"])
    figure, drawn = panels([row["dataset"] for row in worst_first], "Items in the corpus", kind="benchmarks")
    names, colours = zip(*_BARS.values(), strict=True)
    for row, axes in zip(worst_first, drawn.values(), strict=False):
        shares = [100 * row[column] / row["items"] for column in _BARS]
        axes.bar_label(axes.barh(names, shares, color=colours), [f"{row[column]:,}" for column in _BARS], padding=3)
        axes.invert_yaxis()
        axes.set(title=label(row["dataset"]), xlabel=f"% of {row['items']:,} items", xlim=(0, 1.15 * max(1, *shares)))
    return figure


def score_intervals(scores: Rows) -> Figure:
    """Return a model's mean score by verdict, with 95% intervals."""
    groups = {f"{dataset}: {metric}": rows for (dataset, metric), rows in grouped(scores, "dataset", "metric").items()}
    figure, drawn = panels(list(groups), "The model's score by verdict", height=2.4, kind="scores")
    for name, axes in drawn.items():
        for row in groups[name]:
            subset = f"{row['subset'].replace('_', ' ')} ({row['items']:,})"
            colour = _BARS.get(row["subset"], ("", "0.3"))[1]
            axes.plot([row.get("ci_low", row["mean"]), row.get("ci_high", row["mean"])], [subset] * 2, color=colour)
            axes.plot(row["mean"], subset, "o", color=colour)
        axes.set(title=label(name), xlabel="mean, with its 95% interval", ylim=(len(groups[name]) - 0.5, -0.5))
    return figure
