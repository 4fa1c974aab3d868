"""How much of a data set occurs in the corpus."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.plotting import Figure, label, panels

_BINS = 20


@dataclass(frozen=True)
class Coverage:
    """Totals over some items, which add up."""

    items: int = 0
    items_with_spans: int = 0
    tokens: int = 0
    covered: int = 0
    longest: int = 0
    histogram: Sequence[int] = (0,) * _BINS

    @classmethod
    def of(cls, tokens: Ints, covered: Ints, longest: Ints) -> Coverage:
        """Return the totals of some items.

        Each argument has one entry for each item.
        """
        histogram = np.histogram(covered / np.maximum(tokens, 1), _BINS, (0, 1))[0].tolist()
        with_spans = int(np.count_nonzero(covered))
        most = int(longest.max(initial=0))
        return cls(len(tokens), with_spans, int(tokens.sum()), int(covered.sum()), most, histogram)

    def __add__(self, other: Coverage) -> Coverage:
        return Coverage(
            self.items + other.items,
            self.items_with_spans + other.items_with_spans,
            self.tokens + other.tokens,
            self.covered + other.covered,
            max(self.longest, other.longest),
            np.add(self.histogram, other.histogram).tolist(),
        )

    def describe(self) -> dict[str, float | None]:
        """Return the totals as a row, with the share of the tokens that is covered."""
        coverage = self.covered / self.tokens if self.tokens else None
        counts = {"items": self.items, "items_with_spans": self.items_with_spans, "tokens": self.tokens}
        return {**counts, "coverage": coverage, "longest": self.longest}


def coverage_histogram(datasets: Mapping[str, Coverage]) -> Figure:
    """Return a histogram of the items' coverage, for each data set."""
    figure, axes = panels(list(datasets), "How much of each item occurs verbatim in the corpus")
    for name, panel in axes.items():
        panel.bar(
            np.arange(_BINS) * 100 / _BINS, datasets[name].histogram, 100 / _BINS, align="edge", edgecolor="white"
        )
        panel.set(title=label(name), xlabel="tokens covered, %", ylabel="items", xlim=(0, 100))
        panel.set_yscale("symlog", linthresh=1)
    return figure
