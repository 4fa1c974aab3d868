"""Fitting a gate by likelihood."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.predict import network
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.catalogue import FAMILIES, Family, Tuning
from spanwise.tasks.gim.predict.evidence import gather
from spanwise.tasks.gim.predict.gate import FILE, Gate
from spanwise.tasks.gim.predict.sources import PinnedSources

GATE_FITTING = Algorithm("fitting a gate with emphases", 1)

_BATCH = 256
_EPOCHS = 2
_MOST_STEPS = 12_000
_RATE = 5e-3
_REFITTING_RATE = 1e-3
# Besides all the families at hand, a gate must serve each set that a user can have, and each ablation.
_USUAL: list[tuple[Family, ...]] = [
    ("corpus", "context"),
    ("corpus", "context", "fuzzy"),
    ("corpus", "context", "corpus-fuzzy"),
]
_SITUATIONS: list[tuple[Family, ...]] = [
    *_USUAL * 2,
    ("context",),
    ("context", "fuzzy"),
    ("corpus",),
    ("corpus", "corpus-fuzzy"),
    ("context", "fuzzy", "corpus-fuzzy"),
    ("corpus", "fuzzy", "corpus-fuzzy"),
]
_INPUTS = [field.name for field in fields(network.Inputs)]


@dataclass(frozen=True)
class StatisticsSummary:
    positions: int
    verbatim: int  # Those that follow a long match in the corpus.


@dataclass(frozen=True)
class GateSummary:
    positions: int
    steps: int


def collect(pinned: PinnedSources, tuning: Tuning, task: Assignment, attempt: Attempt) -> StatisticsSummary:
    """Write the network's inputs at each position, with what each source gave to the target.

    A position is written with all the sources, and again with those of a random situation if they are fewer.
    """
    sources = pinned.open()
    batch = task.batch()
    random = np.random.default_rng([task.start, task.stop])
    columns = defaultdict(list)
    lengths = []
    for whole in gather(sources, batch, tuning, sources.gate.source_names(FAMILIES), records=True):
        lengths += [whole.by_source["corpus"].strength] if sources.index else []
        partial = whole.only(_SITUATIONS[random.integers(len(_SITUATIONS))])
        for block in (whole, partial) if 0 < len(partial.by_source) < len(whole.by_source) else (whole,):
            inputs, pooled = network.inputs_of(block, sources.unigram)
            columns["statistics"].append(inputs.statistics.astype(np.float16))
            columns["totals"].append(inputs.totals)
            columns["shares"].append(inputs.shares.astype(np.float16))
            columns["target_shares"].append(pooled.shares(block.targets).astype(np.float32))
            columns["is_target"].append(pooled.candidates == block.targets[:, None])
    for name, parts in columns.items():
        attempt.write_array(f"{name}.npy", np.concatenate(parts))
    return StatisticsSummary(len(batch), batch.verbatim(np.concatenate(lengths)) if lengths else 0)


def fit(collected: Sequence[Output[StatisticsSummary]], start: Gate | None, seed: int, attempt: Attempt) -> GateSummary:
    """Fit a gate to what `collect` wrote, from `start` or from random weights."""
    columns = {
        name: np.concatenate([np.load(part.local(f"{name}.npy"), mmap_mode="r") for part in collected])
        for name in (*_INPUTS, "target_shares", "is_target")
    }
    steps = min(_MOST_STEPS, 10 + _EPOCHS * len(columns["totals"]) // _BATCH)
    random = np.random.default_rng(seed)
    layers = start.parameters() if start else network.random_layers(random)
    fitted = descend(layers, columns, steps, _REFITTING_RATE if start else _RATE, random)
    attempt.write(FILE, Gate.from_weights("", fitted).data)
    return GateSummary(sum(part.summary.positions for part in collected), steps)


def descend(
    start: Mapping[str, NDArray[np.float32]],
    columns: Mapping[str, NDArray[Any]],
    steps: int,
    rate: float,
    random: np.random.Generator,
) -> dict[str, NDArray[np.float32]]:
    """Return the layers after `steps` of AdamW on the targets' log-probabilities, at a rate that falls to 0."""
    import torch

    layers = {name: torch.tensor(values, requires_grad=True) for name, values in start.items()}
    optimiser = torch.optim.AdamW(layers.values(), rate, weight_decay=0.05, fused=True)
    for step in range(steps):
        rows = random.integers(len(columns["totals"]), size=_BATCH)
        sample = {name: torch.from_numpy(column[rows]).float() for name, column in columns.items()}
        weights, emphases = network.forward(layers, network.Inputs(*(sample[name] for name in _INPUTS)), torch)
        plain = (weights * sample["target_shares"]).sum(-1)
        loss = -(plain.log() + (emphases.log() * sample["is_target"]).sum(-1)).mean()
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return {name: values.detach().numpy() for name, values in layers.items()}
