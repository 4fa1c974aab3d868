"""The labels of one split's samples in one shard: 1, 0, or `UNKNOWN`.

members.npy   (samples,) their numbers in the shard
samples.npy   (samples, concepts)
tokens.npy    (their tokens, concepts); for a concept with no spans or masks, each token has its sample's label
about.parquet each sample's id, and its text or its image's path
extents-*.npy the characters or pixels of each token, if any concept has spans or masks
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import map_array
from spanwise.storage.keys import Algorithm, keyed
from spanwise.storage.readers.concepts.sample import Sample, Split
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.extents import Extents
from spanwise.tasks.concepts.encoders.activations import PLACES, STARTS
from spanwise.tasks.concepts.encoders.encoder import Encoder

LABELLING = Algorithm("labelling tokens", 2)

Labels = NDArray[np.int8]

UNKNOWN = -1
MEMBERS = "members.npy"
SAMPLES = "samples.npy"
TOKENS = "tokens.npy"
ABOUT = "about.parquet"


@keyed("name located")
@dataclass(frozen=True)
class Concept:
    name: str
    located: bool  # Whether its training samples have spans or masks.

    @property
    def supervision(self) -> str:
        """What its labels are on: `tokens` or `samples`."""
        return "tokens" if self.located else "samples"


@dataclass(frozen=True)
class LabelsSummary:
    samples: int
    tokens: int
    unseen: int  # The labels that touch no token.


@dataclass(frozen=True)
class Part:
    """One split's share of one shard."""

    shards: Mapping[int, Output]  # For each layer, the activations that have it.
    labels: Output[LabelsSummary]

    @property
    def key(self) -> str:
        """Identifies the states and the labels, whichever layers were embedded together."""
        return self.labels.key


def describe(sample: Sample) -> object:
    """Return all of a sample that `write_labels` reads, beside its content."""
    masks = [(mask.concept, mask.segmentation, mask.digest, mask.value) for mask in sample.masks]
    spans = [(span.concept, span.start, span.end) for span in sample.spans]
    path = sample.image and sample.image.location.uri
    judged = None if sample.judged is None else sorted(sample.judged)
    ignored = [(mask.segmentation, mask.digest, mask.value) for mask in sample.ignored]
    return sample.id, path, sorted(sample.labels), spans, masks, judged, *ignored


def sample_labels(samples: Iterable[Sample], concepts: Sequence[Concept]) -> Labels:
    """Return (samples, concepts)."""
    values = {True: 1, False: 0, None: UNKNOWN}
    return np.array([[values[sample.label(concept.name)] for concept in concepts] for sample in samples], np.int8)


def write_labels(
    encoder: Encoder,
    samples: Sequence[Sample],
    split: Split,
    concepts: Sequence[Concept],
    shard: Output,
    attempt: Attempt,
) -> LabelsSummary:
    """Write the labels of those of a shard's `samples` that are in `split`, and return the counts."""
    members = {number: sample for number, sample in enumerate(samples) if sample.split == split}
    starts = map_array(shard.local(STARTS))
    places = map_array(shard.local(PLACES))
    labels = sample_labels(members.values(), concepts)
    tokens = []
    extents = []
    located = np.array([concept.located for concept in concepts])
    unseen = 0
    for (number, sample), of_sample in zip(members.items(), labels, strict=True):
        where = places[starts[number] : starts[number + 1]]
        tokens.append(np.tile(of_sample, (len(where), 1)))
        for column in np.flatnonzero(of_sample == 1).tolist():
            concept = concepts[column]
            if concept.located and concept.name in sample.located:
                tokens[-1][:, column] = encoder.token_labels(sample, where, concept.name)
                unseen += not tokens[-1][:, column].any()
            elif concept.located:
                tokens[-1][:, column] = UNKNOWN
        if located.any():
            extents.append(Extents.of(sample, where, [concept.name for concept in concepts]))
            if sample.ignored:  # A patch that is mostly unlabelled is not known to be outside any concept.
                is_unlabelled = 2 * extents[-1].sizes[:, 0] < (where[:, 2:] - where[:, :2]).prod(axis=1)
                tokens[-1][is_unlabelled[:, None] & located & (tokens[-1] == 0)] = UNKNOWN
    if extents:
        Extents.concatenate(extents).write(attempt)
    attempt.write_array(MEMBERS, np.array(list(members)))
    attempt.write_array(SAMPLES, labels)
    attempt.write_array(TOKENS, np.concatenate(tokens))
    contents = [sample.image.location.uri if sample.image else sample.text for sample in members.values()]
    attempt.write_table(ABOUT, pa.table({"id": [sample.id for sample in members.values()], "content": contents}))
    return LabelsSummary(len(members), sum(map(len, tokens)), unseen)
