"""From the units' tallies to accuracies with intervals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.catalogue import METHODS, SOURCE_NAMES, Variant
from spanwise.tasks.gim.predict.scoring import ScoredRange
from spanwise.tasks.rows import Row
from spanwise.tasks.stats.intervals import Estimates, ratio_intervals


@dataclass(frozen=True)
class Scores:
    """Rows of `lm_scores`, `lm_match_lengths`, `lm_sources` and `lm_ablations`."""

    overall: list[Row] = field(default_factory=list)
    by_match_length: list[Row] = field(default_factory=list)
    by_source: list[Row] = field(default_factory=list)
    ablations: list[Row] = field(default_factory=list)


def summarise(
    plan: Sequence[Assignment], outputs: Sequence[Output[ScoredRange]], variants: Sequence[Variant], seed: int
) -> Scores:
    """Return the accuracies of each data set and context length, from the units' tallies."""
    groups = defaultdict(list)
    for task, output in zip(plan, outputs, strict=True):
        groups[task.dataset, task.context_length].append((task, output))
    scores = Scores()
    for (dataset, context_length), units in groups.items():
        tallies = _Tallies(units, variants, seed)
        about = {"dataset": dataset, "context_length": context_length}
        verbatim = [output.summary.verbatim for _, output in units]
        share = (
            None if None in verbatim else sum(filter(None, verbatim)) / sum(task.stop - task.start for task, _ in units)
        )
        scores.overall.extend(about | row | {"verbatim_share": share} for row in _with_gaps(list(tallies.overall())))
        scores.by_match_length.extend(about | row for row in tallies.split_by("match_length"))
        scores.by_source.extend(
            about | row | {"source": SOURCE_NAMES[row["source"]]} for row in tallies.split_by("source")
        )
        scores.ablations.extend(about | row for row in tallies.ablations())
    return scores


class _Tallies:
    """The tallies of one data set at one context length."""

    def __init__(self, units: Sequence[tuple[Assignment, Output]], variants: Sequence[Variant], seed: int) -> None:
        parts = [output.read_table("tallies.parquet") for _, output in units]
        table = pa.concat_tables(parts)
        self.columns = {name: table[name].to_numpy() for name in table.column_names}
        packs = np.repeat([task.pack for task, _ in units], [len(part) for part in parts])
        places = np.stack([packs, self.columns["document"], self.columns["block"]], axis=1)
        self.blocks = np.unique(places, axis=0, return_inverse=True)[1]
        self.variants = variants
        self.seed = seed
        self.hits, self.tokens, self.surprise = (
            self._sums(name, self.columns["variant"]) for name in ("hits", "tokens", "surprise")
        )

    def overall(self) -> Iterator[Row]:
        estimates = ratio_intervals(self.hits, self.tokens, self.seed)
        for number, variant in enumerate(self.variants):
            if not variant.without:
                tokens = int(self.tokens[:, number].sum())
                finite = METHODS[variant.method].full_support
                perplexity = math.exp(self.surprise[:, number].sum() / tokens) if finite else None
                yield _row(variant, tokens, "accuracy", estimates, number) | {"perplexity": perplexity}

    def split_by(self, column: str) -> Iterator[Row]:
        labels = np.stack([self.columns["variant"], self.columns[column]], axis=1)
        groups, numbers = np.unique(labels, axis=0, return_inverse=True)
        tokens = self._sums("tokens", numbers)
        estimates = ratio_intervals(self._sums("hits", numbers), tokens, self.seed)
        for number, (variant, value) in enumerate(groups.tolist()):
            if not self.variants[variant].without:
                yield _row(self.variants[variant], int(tokens[:, number].sum()), "accuracy", estimates, number) | {
                    column: value
                }

    def ablations(self) -> Iterator[Row]:
        """Yield each ablation's difference from its whole method, on the same resampled blocks."""
        whole = [self.variants.index(replace(variant, without=None)) for variant in self.variants]
        estimates = ratio_intervals(self.hits - self.hits[:, whole], self.tokens, self.seed)
        for number, variant in enumerate(self.variants):
            if variant.without:
                tokens = int(self.tokens[:, number].sum())
                dropped = {"dropped": variant.without, "accuracy": float(self.hits[:, number].sum() / tokens)}
                yield _row(variant, tokens, "difference", estimates, number) | dropped

    def _sums(self, column: str, groups: Ints) -> Floats:
        """Return (blocks, groups)."""
        sums = np.zeros((self.blocks.max() + 1, groups.max() + 1))
        np.add.at(sums, (self.blocks, groups), self.columns[column])
        return sums


def _row(variant: Variant, tokens: int, measure: str, estimates: Estimates, number: int) -> Row:
    values = {measure: estimates.value[number], "ci_low": estimates.low[number], "ci_high": estimates.high[number]}
    defined = {name: None if np.isnan(value) else float(value) for name, value in values.items()}
    return {"method": variant.method, "threshold": variant.threshold, "tokens": tokens, **defined}


def _with_gaps(rows: list[Row]) -> list[Row]:
    """Add the share of the way from `infinigram` up to the language model that each method goes."""
    accuracy = {row["method"]: row["accuracy"] for row in rows}
    gap = accuracy.get("llm", -math.inf) - accuracy.get("infinigram", math.inf)
    return [row | {"gap_closed": (row["accuracy"] - accuracy["infinigram"]) / gap if gap > 0 else None} for row in rows]
