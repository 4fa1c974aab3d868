"""How well the marked spans or patches agree with the labels, over the whole test split."""

from collections.abc import Iterator, Sequence

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, map_array
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.extents import Extents
from spanwise.tasks.concepts.datasets.labels import TOKENS, UNKNOWN, Part
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.spans import has_known_extent, marking_scores, overlaps
from spanwise.tasks.concepts.fitting.thresholds import ratio
from spanwise.tasks.concepts.inference.metrics import plain, ranking
from spanwise.tasks.rows import Row
from spanwise.tasks.stats.intervals import interval, resamples

# What is marked: by the spans' own threshold, by the sample's, and for a baseline everything.
METHODS = ("spans", "superactivators", "everything")

_COUNTS = "span-counts.npy"
_SCORES = "span-scores.npy"


def count_spans(part: Part, spans: Fitted, leaders: Fitted, attempt: Attempt) -> None:
    """Write the tokens' scores, and (concepts, methods, samples, 8) counts of what is marked and labelled.

    The counts are those of `_measures`. A sample whose extent is not known has zeros.
    """
    extents = Extents.read(part.labels)
    starts = np.cumsum(extents.lengths) - extents.lengths
    known = has_known_extent(part, extents)
    labels = part.labels.read_array(TOKENS)
    leaders = leaders.matching(spans.choices)
    fired = leaders.token_scores(part) >= leaders.cutoffs
    scores = spans.token_scores(part)
    counts = np.zeros((len(spans.choices), len(METHODS), len(starts), 8), np.int32)
    for number, (choice, column) in enumerate(zip(spans.choices, spans.columns, strict=True)):
        detected = np.logical_or.reduceat(fired[:, number], starts)
        marking = marking_scores(scores[:, number], extents.joined, extents.lengths, detected)
        inside = labels[:, column] == 1
        judged = labels[:, column] != UNKNOWN
        labelled, whole = extents.totals[:, [column, -1]].T
        for method, marked in enumerate((marking >= np.float64(choice.cutoff), fired[:, number], judged)):
            sizes = overlaps(marked * 1.0, np.ones(1), extents, column)
            tokens = np.add.reduceat(np.column_stack([marked & judged, marked & inside, inside, judged]) * 1, starts)
            sizes = (whole, labelled) if METHODS[method] == "everything" else sizes
            counts[number, method] = np.column_stack([*sizes, labelled, whole, tokens]) * known[:, column, None]
    attempt.write_array(_COUNTS, counts)
    attempt.write_array(_SCORES, scores.T)


def span_rows(
    test: Sequence[Part], counted: Sequence[Output], spans: Fitted, leaders: Fitted, images: bool, seed: int
) -> Iterator[Row]:
    """Yield the rows of `span_scores`. counted: what `count_spans` wrote for each part of `test`."""
    leading = leaders.matching(spans.choices).choices
    for number, (choice, column) in enumerate(zip(spans.choices, spans.columns, strict=True)):
        counts = np.concatenate([map_array(output.local(_COUNTS))[number] for output in counted], axis=1).astype(float)
        counts = counts[:, counts[0, :, 3] > 0]
        if not counts[0, :, 2].any():
            continue
        scores = np.concatenate([map_array(output.local(_SCORES))[number] for output in counted])
        labels = np.concatenate([map_array(part.labels.local(TOKENS))[:, column] for part in test])
        drawn = np.concatenate([_f1(weights @ counts[..., :3]) for weights in resamples(counts.shape[1], seed)], axis=1)
        baseline = plain(_f1(counts[-1].sum(axis=0)))
        settings = [
            choice.row("layer", "threshold") | ranking(scores, labels),
            leading[number].row("layer", "threshold"),
            choice.row(),
        ]
        for method, about, of_method, resampled in zip(METHODS, settings, counts, drawn, strict=True):
            measures = _measures(of_method) | interval(resampled)
            gain = interval(resampled - drawn[-1])["ci_low"]
            row = {"method": method, "unit": "pixels" if images else "characters"}
            row |= {name: plain(value) for name, value in measures.items()}
            yield about | row | {"baseline_f1": baseline, "beats_baseline": bool(gain > 0)}


def _f1(counts: Floats) -> Floats:
    return ratio(2 * counts[..., 1], counts[..., 0] + counts[..., 2])


def _measures(counts: Floats) -> Row:
    """counts: (samples, 8). Of characters or pixels and then of tokens: marked, both, labelled, and all."""
    total = counts.sum(axis=0)
    marked, hits, labelled, whole = total[:4]
    return {
        "f1": _f1(total),
        "sample_f1": np.nan_to_num(_f1(counts), nan=1).mean(),
        "token_f1": _f1(total[4:]),
        "iou": ratio(hits, marked + labelled - hits),
        "precision": ratio(hits, marked),
        "recall": ratio(hits, labelled),
        "false_positive_rate": ratio(marked - hits, whole - labelled),
        "positives": np.count_nonzero(counts[:, 2]),
        "samples": len(counts),
    }
