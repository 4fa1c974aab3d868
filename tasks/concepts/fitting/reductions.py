"""From the scores of a split's tokens to the scores of its samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.probe import Probe
from spanwise.tasks.concepts.fitting.recipe import TAIL_DETECTORS
from spanwise.tasks.concepts.fitting.thresholds import Scores


@dataclass(frozen=True)
class Reduced:
    samples: dict[str, Scores]  # (samples, columns) for each reduction.
    inside: dict[int, Scores]  # For a concept, (its tokens, its columns).


def reduction_of(detector: str) -> str:
    return "max" if detector in (*TAIL_DETECTORS, "cls") else detector


def reduce_scores(
    stream: Stream,
    probe: Probe,
    reductions: Collection[str] = ("max",),
    seed: int = 0,
    inside: Mapping[int, Sequence[int]] | None = None,
) -> Reduced:
    """inside: the concepts whose own tokens' scores to keep as well, each in the columns given."""
    found = {name: np.empty((stream.samples, len(probe)), np.float32) for name in reductions}
    kept: dict[int, list[Scores]] = {concept: [] for concept in inside or ()}
    draws, done = torch.from_numpy(np.random.default_rng(seed).random(stream.samples)), 0
    for block in stream:
        scores, ends, own = probe(block.states), block.lengths.cumsum(0), slice(done, done + len(block.lengths))
        for name, reduced in found.items():
            if name == "max":
                values = block.highest(scores)
            elif name == "mean":
                values = block.total(scores) / block.lengths[:, None]
            else:
                back = (draws[own].to(ends.device) * block.lengths).long() if name == "random" else 0
                values = scores[ends - 1 - back]
            reduced[own] = values.cpu().numpy()
        on_cpu, labels = scores.cpu().numpy(), block.labels.cpu().numpy()
        for concept, columns in (inside or {}).items():
            kept[concept].append(on_cpu[np.ix_(labels[:, concept] == 1, columns)])
        done = own.stop
    return Reduced(found, {concept: np.concatenate(parts) for concept, parts in kept.items()})
