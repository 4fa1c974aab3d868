"""From the scores of a split's tokens to the scores of its samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.probe import Probe
from spanwise.tasks.concepts.fitting.recipe import POOLED_DETECTORS, TAIL_DETECTORS
from spanwise.tasks.concepts.fitting.thresholds import Scores

_Columns = Mapping[int, Sequence[int]]  # For each concept, its columns in a probe.


@dataclass(frozen=True)
class Reduced:
    samples: dict[str, Scores]  # (samples, columns) for each reduction.
    inside: dict[int, Scores]  # For a concept, (its tokens, its columns).


def reduction_of(detector: str) -> str:
    """Return how a detector makes a sample's score of its tokens': `max`, `mean`, `last` or `random`."""
    return "max" if detector in (*TAIL_DETECTORS, *POOLED_DETECTORS) else detector


def states_for(detector: str, stream: Stream) -> Stream:
    """Return the states that a detector scores, of a stream of tokens."""
    return replace(stream, pooled=True, averaged=detector == "pooled") if detector in POOLED_DETECTORS else stream


def reduce_scores(
    stream: Stream, probe: Probe, reductions: Collection[str] = ("max",), seed: int = 0, inside: _Columns | None = None
) -> Reduced:
    """Return each sample's score under each of `reductions`.

    inside: the concepts whose own tokens' scores to keep as well, each in the columns given.
    """
    by_reduction = {name: np.empty((stream.samples, len(probe)), np.float32) for name in reductions}
    kept: dict[int, list[Scores]] = {concept: [] for concept in inside or ()}
    draws = torch.from_numpy(np.random.default_rng(seed).random(stream.samples))
    done = 0
    for block in stream:
        scores = probe.of_block(block).contiguous()
        ends = block.lengths.cumsum(0)
        in_block = slice(done, done + len(block.lengths))
        for name, reduced in by_reduction.items():
            if name == "max":
                values = block.highest(scores)
            elif name == "mean":
                values = block.total(scores) / block.lengths[:, None]
            else:
                back = (draws[in_block].to(ends.device) * block.lengths).long() if name == "random" else 0
                values = scores[ends - 1 - back]
            reduced[in_block] = values.cpu().numpy()
        on_cpu = scores.cpu().numpy()
        labels = block.labels.cpu().numpy()
        for concept, columns in (inside or {}).items():
            kept[concept].append(on_cpu[np.ix_(labels[:, concept] == 1, columns)])
        done = in_block.stop
    return Reduced(by_reduction, {concept: np.concatenate(parts) for concept, parts in kept.items()})
