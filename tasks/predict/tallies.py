"""From the units' tallies to accuracies with intervals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.commits import Output
from spanwise.tasks.predict.intervals import ratio_intervals
from spanwise.tasks.predict.scoring import Assignment

Row = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """Rows of `lm_scores`, `lm_match_lengths` and `lm_sources`."""

    overall: list[Row]
    by_match_length: list[Row]
    by_source: list[Row]

    def mean_accuracy(self) -> dict[tuple[str, int], float]:
        """Return the mean over data sets, for each method and context length."""
        found = defaultdict(list)
        for row in self.overall:
            found[row["method"], row["context_length"]].append(row["accuracy"])
        return {key: fmean(values) for key, values in found.items()}


def summarise(plan: Sequence[Assignment], outputs: Sequence[Output], seed: int) -> Scores:
    groups = defaultdict(list)
    for task, output in zip(plan, outputs, strict=True):
        groups[task.dataset, task.context_length].append((task, output))
    scores = Scores([], [], [])
    for (dataset, context_length), units in groups.items():
        parts = [output.read_table("tallies.parquet") for _, output in units]
        packs = np.repeat([task.pack for task, _ in units], [len(part) for part in parts])
        tallies = pa.concat_tables(parts)
        places = np.stack([packs, tallies["document"].to_numpy(), tallies["block"].to_numpy()], axis=1)
        tallies = tallies.append_column("resampled", pa.array(np.unique(places, axis=0, return_inverse=True)[1]))

        about = {"dataset": dataset, "context_length": context_length}
        verbatim = [output.summary["verbatim"] for _, output in units]
        share = None if None in verbatim else sum(verbatim) / sum(task.stop - task.start for task, _ in units)
        scores.overall.extend(about | row | {"verbatim_share": share} for row in _accuracies(tallies, None, seed))
        scores.by_match_length.extend(about | row for row in _accuracies(tallies, "match_length", seed))
        scores.by_source.extend(about | row for row in _accuracies(tallies, "source", seed))
    return scores


def _accuracies(tallies: pa.Table, split: str | None, seed: int) -> Iterator[Row]:
    """Yield a row for each method, or for each method and value of the column `split`."""
    keys = ["method", split] if split else ["method"]
    labels = list(zip(*(tallies[key].to_pylist() for key in keys), strict=True))
    methods = list(dict.fromkeys(label[0] for label in labels))
    groups = sorted({label for label in labels if None not in label}, key=lambda g: (methods.index(g[0]), g[1:]))
    column = {group: number for number, group in enumerate(groups)}
    blocks = tallies["resampled"].to_numpy()
    counts = np.zeros((2, blocks.max() + 1, len(groups) + 1))  # The last column takes the rows with no group.
    where = blocks, [column.get(label, -1) for label in labels]
    np.add.at(counts[0], where, tallies["hits"].to_numpy())
    np.add.at(counts[1], where, tallies["tokens"].to_numpy())
    hits, tokens = counts[..., :-1]
    estimates = ratio_intervals(hits, tokens, seed)
    for group, number in column.items():
        values = {"accuracy": estimates.value, "ci_low": estimates.low, "ci_high": estimates.high}
        defined = {name: None if np.isnan(value[number]) else float(value[number]) for name, value in values.items()}
        yield dict(zip(keys, group, strict=True)) | {"tokens": int(tokens[:, number].sum())} | defined
