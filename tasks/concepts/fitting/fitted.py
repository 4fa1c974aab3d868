"""Detectors that have been fitted: their choices, and the probes that those point into."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.probe import Probe, read_probes, write_probes
from spanwise.tasks.concepts.fitting.recipe import Choice, Choices
from spanwise.tasks.concepts.fitting.reductions import reduce_scores, reduction_of
from spanwise.tasks.concepts.fitting.thresholds import Scores


@dataclass(frozen=True)
class Fitted:
    choices: Sequence[Choice]
    probes: dict[str, Probe]

    @classmethod
    def read(cls, outputs: Iterable[Output], choices: Sequence[Choice]) -> Fitted:
        """Return `choices` with the probes that `outputs` hold."""
        return cls(choices, {name: probe for output in outputs for name, probe in read_probes(output).items()})

    @property
    def cutoffs(self) -> Scores:
        """The least score at which each choice fires."""
        return np.array([choice.cutoff for choice in self.choices])

    def only(self, choices: Sequence[Choice]) -> Fitted:
        """Return the same probes with other choices."""
        return replace(self, choices=choices)

    def by_probe(self) -> Iterator[tuple[list[int], Probe]]:
        """Yield the numbers of the choices that share a probe, and that probe with a column for each."""
        for name in dict.fromkeys(choice.probe for choice in self.choices):
            numbers = [number for number, choice in enumerate(self.choices) if choice.probe == name]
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
    probes = Fitted.read(fits, choices).probes
    write_probes(attempt, {choice.probe: probes[choice.probe] for choice in choices})
    return Choices(choices)
