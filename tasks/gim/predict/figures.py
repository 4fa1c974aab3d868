"""Figures of an evaluation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.tasks.gim.predict.catalogue import METHODS
from spanwise.tasks.gim.predict.scoring import LONGEST_REPORTED
from spanwise.tasks.gim.predict.tallies import Scores
from spanwise.tasks.plotting import Figure, label, panels
from spanwise.tasks.rows import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A method has the same colour in every figure of every run, from Okabe and Ito's palette.
_PALETTE = ("#0072B2", "#E69F00", "#CC79A7", "#56B4E9", "#009E73", "#D55E00", "#999999", "#333333")
_COLOURS = dict(zip(METHODS, _PALETTE, strict=True))
_FEWEST_DRAWN = 20


def draw(scores: Scores) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of an evaluation, with its name."""
    name_of = namer(scores.overall)
    yield (
        "accuracy_by_method",
        _bars(scores.overall, name_of, "accuracy", "Next-token accuracy, with 95% intervals", "accuracy, %"),
    )
    yield "accuracy_by_match_length", _by_match_length(scores.by_match_length, name_of)
    if len({row["context_length"] for row in scores.overall}) > 1:
        yield "accuracy_by_context_length", _by_context_length(scores.overall)
    gaps = [
        row for row in scores.overall if row["gap_closed"] is not None and row["method"] not in ("infinigram", "llm")
    ]
    if gaps:
        plain = [row | {"ci_low": None, "ci_high": None} for row in gaps]
        yield (
            "gap_closed",
            _bars(plain, name_of, "gap_closed", "The way from Infini-gram to the model", "gap closed, %"),
        )
    if scores.ablations:
        title = "Dropping a source, with paired 95% intervals"
        yield "ablations", _bars(scores.ablations, name_of, "difference", title, "change in accuracy, points")


def namer(rows: Sequence[Row], keys: Sequence[str] = ("context_length", "threshold")) -> Callable[[Row], str]:
    """Return a function that names a row by its method, and by whichever of the settings `keys` vary among `rows`."""
    varying = [key for key in keys if len({row[key] for row in rows} - {None}) > 1]

    def name(row: Row) -> str:
        settings = [f"{key.removesuffix('_length')} {row[key]}" for key in varying if row[key] is not None]
        return ", ".join([row["method"], *settings, *([f"without {row['dropped']}"] if "dropped" in row else [])])

    return name


def _bars(rows: Sequence[Row], name_of: Callable[[Row], str], measure: str, title: str, axis: str) -> Figure:
    datasets = _grouped(rows, name_of)
    figure, axes = panels(list(datasets), title, height=0.9 + 0.3 * max(map(len, datasets.values())))
    ends = _percentages(rows, measure)
    margin = 0.2 * max(1, ends.max() - min(0, ends.min()))
    for dataset, panel in axes.items():
        of_dataset = [row for (row,) in datasets[dataset].values()]
        value, low, high = _percentages(of_dataset, measure)
        colours = [_COLOURS[row["method"]] for row in of_dataset]
        panel.barh(list(datasets[dataset]), value, xerr=np.abs([value - low, high - value]), color=colours)
        for place, (percent, end) in enumerate(zip(value, high, strict=True)):
            panel.annotate(f"{percent:.1f}", (max(end, 0), place), (4, 0), textcoords="offset points", va="center")
        panel.set(title=label(dataset), xlabel=axis, xlim=(min(0, 1.05 * ends.min()), max(0, ends.max()) + margin))
        panel.invert_yaxis()
        panel.grid(False, axis="y")
    return figure


def _by_match_length(rows: Sequence[Row], name_of: Callable[[Row], str]) -> Figure:
    datasets = _grouped(rows, name_of)
    figure, axes = panels(list(datasets), f"Accuracy by match length ({_FEWEST_DRAWN} positions or more)")
    ticks = range(0, LONGEST_REPORTED + 1, 4)
    for dataset, panel in axes.items():
        for name, series in datasets[dataset].items():
            drawn = [row for row in series if row["tokens"] >= _FEWEST_DRAWN]
            _accuracy_line(panel, drawn, "match_length", name, series[0]["method"])
        panel.set(title=label(dataset), xlabel="match length, tokens", ylabel="accuracy, %", ylim=(0, 102))
        panel.set_xticks(ticks, [*map(str, ticks[:-1]), f"{LONGEST_REPORTED}+"])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _by_context_length(rows: Sequence[Row]) -> Figure:
    datasets = _grouped(sorted(rows, key=lambda row: row["context_length"]), namer(rows, ["threshold"]))
    figure, axes = panels(list(datasets), "Accuracy by context length")
    ticks = sorted({row["context_length"] for row in rows})
    for dataset, panel in axes.items():
        for name, series in datasets[dataset].items():
            _accuracy_line(panel, series, "context_length", name, series[0]["method"])
        panel.set(title=label(dataset), xlabel="context length, tokens", ylabel="accuracy, %", xscale="log")
        panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        panel.minorticks_off()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _accuracy_line(panel: "Axes", rows: Sequence[Row], against: str, name: str, method: str) -> None:
    lengths = [row[against] for row in rows]
    value, low, high = _percentages(rows, "accuracy")
    panel.plot(lengths, value, marker="o", markersize=3, color=_COLOURS[method], label=name)
    panel.fill_between(lengths, low, high, color=_COLOURS[method], alpha=0.1, linewidth=0)


def _grouped(rows: Sequence[Row], name_of: Callable[[Row], str]) -> dict[str, dict[str, list[Row]]]:
    grouped: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        grouped[row["dataset"]][name_of(row)].append(row)
    return grouped


def _percentages(rows: Sequence[Row], measure: str) -> Floats:
    """Return (3, rows): the measure and its bounds, which equal it where there is no interval."""
    names = (measure, "ci_low", "ci_high")
    return np.array([[100 * (row[measure] if row[name] is None else row[name]) for row in rows] for name in names])
