"""Detectors that have been fitted: their choices, and the probes that those point into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Concept, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.probe import Probe, read_probes, write_probes
from spanwise.tasks.concepts.fitting.recipe import Choice, Choices, leading
from spanwise.tasks.concepts.fitting.reductions import reduce_scores, reduction_of
from spanwise.tasks.concepts.fitting.thresholds import Scores
from spanwise.tasks.rows import grouped_by


@dataclass(frozen=True)
class Fitted:
    """It is small enough to send to a worker, which reads the probes from `output`.

    concepts: those of the data that it is scored on.
    """

    output: Output
    choices: Sequence[Choice]
    concepts: Sequence[Concept] = ()

    @cached_property
    def probes(self) -> dict[str, Probe]:
        """The probes by name, on this process's device."""
        return read_probes(self.output)

    @property
    def columns(self) -> list[int]:
        """The place of each choice's concept among `concepts`."""
        numbers = {concept.name: number for number, concept in enumerate(self.concepts)}
        return [numbers[choice.concept] for choice in self.choices]

    @property
    def cutoffs(self) -> Scores:
        """The least score at which each choice fires."""
        return np.array([choice.cutoff for choice in self.choices])

    def of_vector(self, vector: str) -> Self:
        """Return the detectors of one kind of vector."""
        return replace(self, choices=[choice for choice in self.choices if choice.vector == vector])

    def leaders(self) -> Self:
        """Return the one tail detector that stands for each concept and vector."""
        return replace(self, choices=leading(self.choices))

    def probe_of(self, choice: Choice) -> Probe:
        """Return the probe that gives one choice's scores alone."""
        return self.probes[choice.probe].take([choice.column])

    def sample_labels(self, parts: Sequence[Part]) -> np.ndarray:
        """Return (samples, choices): 1, 0 or `UNKNOWN`."""
        return Stream(parts, 0).sample_labels()[:, self.columns]

    def by_probe(self) -> Iterator[tuple[list[int], Probe]]:
        """Yield the numbers of the choices that share a probe, and that probe with a column for each."""
        for name, numbers in grouped_by(range(len(self.choices)), lambda number: self.choices[number].probe).items():
            yield numbers, self.probes[name].take([self.choices[number].column for number in numbers])

    def sample_scores(self, parts: Sequence[Part], seed: int = 0) -> Scores:
        """Return (samples, choices)."""
        scores = np.empty((Stream(parts, 0).samples, len(self.choices)), np.float32)
        for numbers, probe in self.by_probe():
            first = self.choices[numbers[0]]
            reductions = [reduction_of(self.choices[n].detector) for n in numbers]
            reduced = reduce_scores(Stream(parts, first.layer, first.detector == "cls"), probe, {*reductions}, seed)
            for column, (number, reduction) in enumerate(zip(numbers, reductions, strict=True)):
                scores[:, number] = reduced.samples[reduction][:, column]
        return scores


def bundle(fits: Sequence[Output], choices: Sequence[Choice], attempt: Attempt) -> Choices:
    """Gather the probes of the chosen layers in one file: a saved detector."""
    probes = {name: probe for fit in fits for name, probe in read_probes(fit).items()}
    write_probes(attempt, {choice.probe: probes[choice.probe] for choice in choices})
    return Choices(choices)
