"""One layer's token scores: whether they have a tail, and how F1 turns on the share of it that is used."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import norm

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.datasets.labels import UNKNOWN, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.probe import Probe
from spanwise.tasks.concepts.fitting.reductions import reduce_scores
from spanwise.tasks.concepts.fitting.thresholds import Scores, f1_at, tail_thresholds
from spanwise.tasks.rows import Row

TAILS = Algorithm("describing tails", 0)

# A distribution is described by about this many tokens at most, taken at even steps.
_TOKENS = 100_000
_BINS = 40
_TAIL = 0.01


def describe_layer(
    calibration: Sequence[Part], test: Sequence[Part], leaders: Fitted, sparsities: Sequence[float], _: Attempt
) -> ConceptRows:
    """Return rows of `concept_tails`, `concept_histograms` and `concept_curves`. Every threshold is calibration's."""
    ((_numbers, probe),) = leaders.by_probe()
    columns = leaders.columns
    streams = [Stream(parts, leaders.choices[0].layer) for parts in (calibration, test)]
    located = {column: [number] for number, column in enumerate(columns) if leaders.concepts[column].located}
    reduced = reduce_scores(streams[0], probe, inside=located), reduce_scores(streams[1], probe)
    labels = [stream.sample_labels() for stream in streams]
    calibration_outside = _token_scores(streams[0], probe, columns)[1]
    inside, outside = _token_scores(streams[1], probe, columns)
    sizes = np.concatenate([block.total((block.labels == 1).float()).cpu() for block in streams[1]])
    lengths = streams[1].lengths()
    rows = ConceptRows()

    for number, (choice, column) in enumerate(zip(leaders.choices, columns, strict=True)):
        highest = [each.samples["max"][:, [number]] for each in reduced]
        truth = [each[:, column] for each in labels]
        if not (len(inside[number]) and len(outside[number]) and len(calibration_outside[number])):
            continue
        about = choice.row("layer")
        positive = truth[1] == 1
        tokens = reduced[0].inside.get(column, np.empty(0))
        thresholds = tail_thresholds(tokens if len(tokens) else highest[0][truth[0] == 1], sparsities)
        p99 = float(np.quantile(calibration_outside[number], 1 - _TAIL))
        calibration_f1, test_f1 = (
            f1_at(scores[known != UNKNOWN], known[known != UNKNOWN] == 1, np.vstack([thresholds, [p99]]))[:, 0].tolist()
            for scores, known in zip(highest, truth, strict=True)
        )
        detector = "superactivator" if len(tokens) else "max"
        rows.curves.extend(
            about | {"detector": detector, "sparsity": sparsity, "calibration_f1": first, "f1": second}
            for sparsity, first, second in zip(sparsities, calibration_f1, test_f1, strict=False)
        )
        rows.histograms.extend(about | row for row in _histogram(inside[number], outside[number]))
        tail = _against_gaussians(inside[number], outside[number], sizes[positive, column], lengths[positive])
        tail |= {"outside_p99": p99, "f1_at_p99": test_f1[-1], "token_share": float(np.mean(inside[number] > p99))}
        tail["sample_share"] = float(np.mean(highest[1][positive] > p99))
        tail["threshold_percentile"] = 100 * float(np.mean(calibration_outside[number] < choice.cutoff))
        rows.tails.append(about | tail)
    return rows


def _token_scores(stream: Stream, probe: Probe, columns: Sequence[int]) -> tuple[list[Scores], list[Scores]]:
    """Return each concept's scores of tokens inside it, and of tokens outside it."""
    steps = [1 + counts[list(columns)] // _TOKENS for counts in stream.counts()]
    kept: list[list[list[Scores]]] = [[[] for _ in columns] for _ in steps]
    for block in stream:
        scores = probe.of_block(block).cpu().numpy()
        labels = block.labels.cpu().numpy()
        for side, label in enumerate((1, 0)):
            for number, column in enumerate(columns):
                kept[side][number].append(scores[labels[:, column] == label, number][:: steps[side][number]].copy())
    return [np.concatenate(parts) for parts in kept[0]], [np.concatenate(parts) for parts in kept[1]]


def _against_gaussians(inside: Scores, outside: Scores, sizes: Ints, lengths: Ints) -> Row:
    """Say what two normal distributions with these moments, and independent tokens, would put past the 99th."""
    moments = {"inside_mean": inside.mean(), "inside_sd": inside.std()}
    moments |= {"outside_mean": outside.mean(), "outside_sd": outside.std()}
    cutoff = outside.mean() + norm.isf(_TAIL) * outside.std()
    share = norm.sf((cutoff - inside.mean()) / max(float(inside.std()), 1e-12))
    samples = np.mean(1 - (1 - share) ** sizes * (1 - _TAIL) ** (lengths - sizes))
    nulls = {"null_token_share": share, "null_sample_share": samples}
    return {name: float(value) for name, value in (moments | nulls).items()}


def _histogram(inside: Scores, outside: Scores) -> Iterator[Row]:
    edges = np.histogram_bin_edges(np.concatenate([inside, outside]).astype(np.float64), _BINS)
    shares = [(np.histogram(scores, edges)[0] / len(scores)).tolist() for scores in (inside, outside)]
    for score, first, second in zip(((edges[:-1] + edges[1:]) / 2).tolist(), *shares, strict=True):
        yield {"score": score, "inside": first, "outside": second}
