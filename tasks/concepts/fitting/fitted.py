"""Detectors that have been fitted: their choices, and the probes that those point into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.datasets.labels import Concept, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.probe import Probe, read_probes
from spanwise.tasks.concepts.fitting.recipe import Choice, leading
from spanwise.tasks.concepts.fitting.reductions import reduce_scores, reduction_of, states_for
from spanwise.tasks.concepts.fitting.thresholds import Scores
from spanwise.tasks.rows import grouped_by


@dataclass(frozen=True)
class Fitted:
    """It is small enough to send to a worker, which reads the probes from `output`, and from any `others`.

    concepts: those of the data that it is scored on.
    """

    output: Output
    choices: Sequence[Choice]
    concepts: Sequence[Concept] = ()
    others: Sequence[Output] = ()

    @cached_property
    def probes(self) -> dict[str, Probe]:
        """The probes by name, on this process's device."""
        return {name: probe for each in (self.output, *self.others) for name, probe in read_probes(each).items()}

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

    def located(self) -> Self:
        """Return the detectors of the concepts that have spans or masks."""
        pairs = zip(self.choices, self.columns, strict=True)
        return replace(self, choices=[choice for choice, column in pairs if self.concepts[column].located])

    def matching(self, choices: Sequence[Choice]) -> Self:
        """Return, of leaders, the one for the concept and the vector of each of `choices`."""
        by_name = {(choice.concept, choice.vector): choice for choice in self.choices}
        return replace(self, choices=[by_name[choice.concept, choice.vector] for choice in choices])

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

    def token_scores(self, part: Part) -> Scores:
        """Return (tokens, choices)."""
        scores = np.empty((part.labels.summary.tokens, len(self.choices)), np.float32)
        for numbers, probe in self.by_probe():
            blocks = Stream([part], self.choices[numbers[0]].layer)
            scores[:, numbers] = torch.cat([probe.of_block(block).cpu() for block in blocks]).numpy()
        return scores

    def sample_scores(self, parts: Sequence[Part], seed: int = 0) -> Scores:
        """Return (samples, choices)."""
        scores = np.empty((Stream(parts, 0).samples, len(self.choices)), np.float32)
        for numbers, probe in self.by_probe():
            first = self.choices[numbers[0]]
            reductions = [reduction_of(self.choices[n].detector) for n in numbers]
            reduced = reduce_scores(states_for(first.detector, Stream(parts, first.layer)), probe, {*reductions}, seed)
            for column, (number, reduction) in enumerate(zip(numbers, reductions, strict=True)):
                scores[:, number] = reduced.samples[reduction][:, column]
        return scores
