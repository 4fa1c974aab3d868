"""What to fit, and what was chosen."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import Algorithm, key_fields, keyed
from spanwise.tasks.rows import Row, grouped_by

Vector = Literal["mean", "linear", "kmeans", "kmeans-linear", "sae"]
TailDetector = Literal["superactivator", "sweep", "conformal", "max"]
DetectorName = Literal[TailDetector, "mean", "last", "random", "cls", "pooled", "prompt"]
HoldRate = Literal["long", "all", "none"]
Fault = Literal["zero", "unconverged"]  # What is wrong with a fitted vector.
Explainer = Literal["cosine", "lime", "kernelshap", "rise", "integrated-gradients", "grad-cam", "random"]

FITTING = Algorithm("fitting detectors", 2)

SPARSITIES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
# The detectors that score a sample by its highest token, in the order in which one leads a concept's diagnostics.
TAIL_DETECTORS = ("superactivator", "sweep", "max", "conformal")
FAULTS: dict[Fault, str] = {"zero": "the vector is zero, so it never fires", "unconverged": "the fit did not converge"}
# The detectors with a vector of their own, for one state of the whole sample.
POOLED_DETECTORS = ("cls", "pooled")


@dataclass(frozen=True)
class Autoencoder:
    weights: Location
    layer: int
    key: str
    config: dict[str, Any] = field(compare=False)


@keyed("vector detectors sparsities alpha penalty clusters seed sae")
@dataclass(frozen=True)
class Recipe:
    vector: str
    detectors: tuple[str, ...]
    sparsities: tuple[float, ...] = SPARSITIES
    alpha: float = 0.05
    penalty: float = 1.0
    clusters: int = 1000
    seed: int = 0
    sae: Autoencoder | None = None

    @property
    def key(self) -> object:
        """All that decides a fit. The autoencoder counts only for its own kind of vector."""
        return key_fields(self) | {"sae": self.sae if self.vector == "sae" else None}


@keyed("concept vector detector layer column unit sparsity threshold merit", added="fault")
@dataclass(frozen=True)
class Choice:
    """One detector of one concept. `merit` is the F1 that it was chosen by, and no test label has had a part in it."""

    concept: str
    vector: str
    detector: str
    layer: int
    column: int  # In its probe.
    unit: int | None  # The cluster, or the autoencoder's unit.
    sparsity: float | None
    threshold: float | None  # None never fires.
    merit: float
    fault: Fault | None = None

    def row(self, *others: str) -> Row:
        """Return the columns that name its concept and its vector, and those for the fields `others`."""
        return {name: getattr(self, name) for name in ("concept", "vector", *others)}

    @property
    def probe(self) -> str:
        """The name of the probe that has its column."""
        return probe_name(self.vector, self.layer, self.detector)

    @property
    def cutoff(self) -> float:
        """The least score that fires. `conformal` must exceed its threshold, and the others only reach theirs."""
        if self.threshold is None:
            return math.inf
        return math.nextafter(self.threshold, math.inf) if self.detector == "conformal" else self.threshold


@dataclass(frozen=True)
class Choices:
    """The summary of a unit that writes probes."""

    choices: Sequence[Choice]


def probe_name(vector: str, layer: int, detector: str) -> str:
    """Return the name under which the probe of a detector is stored."""
    states = {"cls": "samples", "pooled": "means"}.get(detector, "tokens")
    return f"{vector}/{layer}/{states}"


def best_layers(choices: Iterable[Choice]) -> list[Choice]:
    """Keep the best of each concept, vector and detector. Ties go to the smaller sparsity, then the earlier layer."""
    groups = grouped_by(choices, lambda choice: (choice.concept, choice.vector, choice.detector))
    return [
        min(group, key=lambda each: (each.fault == "zero", -each.merit, each.sparsity or 0, each.layer))
        for group in groups.values()
    ]


def leading(choices: Iterable[Choice]) -> list[Choice]:
    """Return the one tail detector that stands for each concept and vector."""
    tails = [choice for choice in choices if choice.detector in TAIL_DETECTORS]
    ranked = sorted(tails, key=lambda choice: -TAIL_DETECTORS.index(choice.detector))
    return sorted({(c.vector, c.concept): c for c in ranked}.values(), key=lambda c: (c.vector, c.concept))
