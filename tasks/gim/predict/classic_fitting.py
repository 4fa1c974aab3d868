"""Fitting a classic gate by likelihood."""

from collections.abc import Sequence

import numpy as np

from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.catalogue import CLASSIC_SOURCES, FAMILIES, Tuning
from spanwise.tasks.gim.predict.classic_gate import FEATURES, Statistics, allowing
from spanwise.tasks.gim.predict.evidence import gather
from spanwise.tasks.gim.predict.gate import FILE, Gate
from spanwise.tasks.gim.predict.gate_fitting import GateSummary, StatisticsSummary
from spanwise.tasks.gim.predict.mixture import FLOOR
from spanwise.tasks.gim.predict.sources import PinnedSources

GATE_FITTING = Algorithm("fitting a gate", 1)

_HIDDEN = 32
_BATCH = 512
_EPOCHS = 20
_RATE = 3e-3
_MOST_STEPS = 6000
# The sets of sources that a gate must serve, each as often as it is listed: all, each that a user can have, and
# each ablation.
_SITUATIONS = [
    *[FAMILIES] * 4,
    *[("corpus", "context", "fuzzy"), ("corpus", "context")] * 2,
    ("context", "fuzzy"),
    ("context",),
    ("corpus", "corpus-fuzzy"),
    ("corpus",),
    *(tuple(family for family in FAMILIES if family != dropped) for dropped in FAMILIES[:3]),
]


def collect(pinned: PinnedSources, tuning: Tuning, task: Assignment, attempt: Attempt) -> StatisticsSummary:
    """Write, for each position, the sources' statistics and the probability that each gave to the target."""
    sources = pinned.open()
    batch = task.batch()
    individual = []
    cross = []
    shares = []
    lengths = []
    for block in gather(sources, batch, tuning, sources.gate.source_names(FAMILIES)):
        statistics = Statistics.of(block.by_source, len(block.positions))
        lengths += [block.by_source["corpus"].strength] if sources.index else []
        individual.append(statistics.individual)
        cross.append(statistics.cross.astype(np.float16))
        shares.append(sources.gate.mix(block, sources.unigram).shares(block.targets).astype(np.float32))
    for name, parts in (("own", individual), ("cross", cross), ("shares", shares)):
        attempt.write_array(f"{name}.npy", np.concatenate(parts))
    return StatisticsSummary(len(batch), batch.verbatim(np.concatenate(lengths)) if lengths else 0)


def fit(collected: Sequence[Output], start: Gate, seed: int, attempt: Attempt) -> GateSummary:
    """Fit a gate to what `collect` wrote, from `start`."""
    import torch
    from torch import nn

    individual, cross, shares = (
        np.concatenate([np.load(part.local(f"{name}.npy")) for part in collected])
        for name in ("own", "cross", "shares")
    )
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(FEATURES, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, len(CLASSIC_SOURCES)))
    network.load_state_dict({key: torch.from_numpy(value) for key, value in start.parameters().items()})
    steps = min(_MOST_STEPS, 10 + _EPOCHS * len(individual) // _BATCH)
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=0.01)
    situations = np.array(list(map(allowing, _SITUATIONS)))
    random = np.random.default_rng(seed)
    for step in range(steps):
        rows = random.integers(len(individual), size=_BATCH)
        features, present = Statistics(individual[rows], cross[rows].astype(np.float32)).inputs(
            random.choice(situations, _BATCH)
        )
        weights = network(torch.from_numpy(features)).masked_fill(torch.from_numpy(~present), -torch.inf).softmax(-1)
        target = torch.from_numpy(shares[rows])
        loss = -((1 - FLOOR) * (weights * target).sum(-1) + FLOOR * target[:, -1]).log().mean()
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    attempt.write(FILE, Gate.from_weights("", {key: value.numpy() for key, value in network.state_dict().items()}).data)
    return GateSummary(len(individual), steps)
