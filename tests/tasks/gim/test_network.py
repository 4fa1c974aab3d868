"""The gate's network against a direct computation, and its fit."""

import numpy as np
import pytest
import torch

from spanwise.tasks.gim.predict import network
from spanwise.tasks.gim.predict.catalogue import SOURCES
from spanwise.tasks.gim.predict.gate import default_gate
from spanwise.tasks.gim.predict.gate_fitting import descend
from spanwise.tasks.gim.predict.mixture import FLOOR

VOCABULARY = 9
CANDIDATES = 4  # The first tokens.


def random_inputs(positions, random, found_share):
    """Return the network's inputs, and (positions, tokens, sources) shares."""
    found = random.random((positions, len(SOURCES))) < found_share
    found[:, -1] = True
    shares = random.dirichlet(np.full(VOCABULARY, 0.3), found.shape).transpose(0, 2, 1) * found[:, None]
    totals = random.integers(1, 50, found.shape) * found
    totals[:, -1] = 0
    width = len(default_gate().parameters()["position.weight"]) // (len(SOURCES) - 1)
    statistics = random.random((positions, len(SOURCES) - 1, width)) * found[:, :-1, None]
    return network.Inputs(statistics, totals.astype(float), shares[:, :CANDIDATES]), shares


def probabilities(weights, emphases, shares):
    mixed = np.einsum("ps,pts->pt", weights, shares)
    mixed[:, :CANDIDATES] *= emphases
    return mixed


def direct(layers, statistics, totals, shares):
    """Return one position's distribution."""

    def layer(name, values):
        return np.dot(values, layers[f"{name}.weight"]) + layers[f"{name}.bias"]

    position = np.maximum(layer("position", statistics.ravel()), 0)
    weights = np.exp(layer("weights", position)) * [*(totals[:-1] > 0), True]
    weights *= (1 - FLOOR) / weights.sum()
    weights[-1] += FLOOR
    mixed = shares @ weights
    for token in range(CANDIDATES):
        seen = np.log1p([*(1e4 * shares[token]), 1e4 * mixed[token], *(shares[token] * totals)]) / 4
        first = np.maximum(layer("candidate", seen) + layer("situation", position), 0)
        (score,) = layer("emphasis", np.maximum(layer("hidden", first), 0))
        mixed[token] *= np.exp(6 * np.tanh(score / 6))
    return mixed / mixed.sum()


@pytest.mark.parametrize("arrays", [np, torch], ids=["numpy", "torch"])
def test_the_distribution_equals_its_definition(arrays):
    inputs, shares = random_inputs(20, np.random.default_rng(0), 0.6)
    layers = {name: values.astype(float) for name, values in default_gate().parameters().items()}
    converted = {name: arrays.asarray(values) for name, values in layers.items()}
    outputs = network.forward(converted, network.Inputs(*map(arrays.asarray, vars(inputs).values())), arrays)
    expected = [direct(layers, *each) for each in zip(inputs.statistics, inputs.totals, shares, strict=True)]
    assert probabilities(*map(np.asarray, outputs), shares) == pytest.approx(np.array(expected))


def test_a_fit_finds_the_source_that_the_targets_are_drawn_from():
    random = np.random.default_rng(0)
    inputs, shares = random_inputs(2000, random, 1)
    targets = np.array([random.choice(VOCABULARY, p=each) for each in shares[..., 3]])
    columns = vars(inputs) | {
        "target_shares": shares[np.arange(len(targets)), targets],
        "is_target": targets[:, None] == np.arange(CANDIDATES),
    }
    layers = descend(network.random_layers(random), columns, 60, 1e-2, random)
    inputs, shares = random_inputs(100, random, 1)
    errors = np.abs(probabilities(*network.forward(layers, inputs), shares) - shares[..., 3])
    assert errors.sum(axis=1).mean() < 0.2  # An even mixture's is about 1.
