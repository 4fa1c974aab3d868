"""Concept vectors, fitted in the test's own process."""

from dataclasses import replace

from spanwise.tasks.concepts.fitting.vectors import vector_rounds
from spanwise.tasks.models.devices import device
from spanwise.tasks.rounds import run_in_process


def fit_vectors(train, concepts, recipe):
    candidates = run_in_process(vector_rounds(train, concepts, recipe))
    return replace(candidates, probe=candidates.probe.to(device()))
