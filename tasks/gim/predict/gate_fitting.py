"""Fitting a gate by likelihood."""

from collections.abc import Sequence

import numpy as np

from spanwise.storage.workspace.commits import Attempt, Output, Summary
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.catalogue import FAMILIES, SOURCES, Tuning
from spanwise.tasks.gim.predict.evidence import gather
from spanwise.tasks.gim.predict.gate import FEATURES, FILE, FLOOR, Gate, Statistics, allowing
from spanwise.tasks.gim.predict.mixture import source_shares
from spanwise.tasks.gim.predict.sources import PinnedSources

# Raise this whenever the same input would give another gate.
ALGORITHM_VERSION = 1

_HIDDEN = 32
_BATCH = 512
_EPOCHS = 20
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


def collect(pinned: PinnedSources, tuning: Tuning, task: Assignment, attempt: Attempt) -> Summary:
    """Write, for each position, the sources' statistics and the probability that each gave to the target."""
    sources, batch = pinned.open(), task.batch()
    own, cross, shares, lengths = [], [], [], []
    for block in gather(sources, batch, tuning, FAMILIES):
        statistics = Statistics.of(block.found, len(block.positions))
        lengths += [block.found["corpus"].strength] if sources.index else []
        own.append(statistics.own)
        cross.append(statistics.cross.astype(np.float16))
        shares.append(source_shares(block.found, sources.unigram, batch.targets[block.rows]).astype(np.float32))
    for name, parts in (("own", own), ("cross", cross), ("shares", shares)):
        attempt.write_array(f"{name}.npy", np.concatenate(parts))
    return {"positions": len(batch), "verbatim": batch.verbatim(np.concatenate(lengths)) if lengths else 0}


def fit(collected: Sequence[Output], start: Gate | None, seed: int, attempt: Attempt) -> Summary:
    """Fit a gate to what `collect` wrote, from `start` or from random weights."""
    import torch
    from torch import nn

    own, cross, shares = (
        np.concatenate([np.load(part.local(f"{name}.npy")) for part in collected])
        for name in ("own", "cross", "shares")
    )
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(FEATURES, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, len(SOURCES)))
    if start:
        network.load_state_dict({key: torch.from_numpy(value) for key, value in start.parameters().items()})
    steps, rate = min(_MOST_STEPS, 10 + _EPOCHS * len(own) // _BATCH), 3e-3 if start else 1e-2
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.01)
    situations, random = np.array(list(map(allowing, _SITUATIONS))), np.random.default_rng(seed)
    for step in range(steps):
        rows = random.integers(len(own), size=_BATCH)
        features, present = Statistics(own[rows], cross[rows].astype(np.float32)).inputs(
            random.choice(situations, _BATCH)
        )
        weights = network(torch.from_numpy(features)).masked_fill(torch.from_numpy(~present), -torch.inf).softmax(-1)
        target = torch.from_numpy(shares[rows])
        loss = -((1 - FLOOR) * (weights * target).sum(-1) + FLOOR * target[:, -1]).log().mean()
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    attempt.write(FILE, Gate.from_weights("", {key: value.numpy() for key, value in network.state_dict().items()}).data)
    return {"positions": len(own), "steps": steps}
