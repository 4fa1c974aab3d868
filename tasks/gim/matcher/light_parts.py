"""The parts of a fuzzy index that has a light matcher of its own.

A vector's label is the position in its unit of the token that follows, times the size of the vocabulary, plus that
token. So a search reads nothing of the exact index, and a part can lie on any machine.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, groupby

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher.codes import InvertedLists, search_lists, write_lists
from spanwise.tasks.gim.matcher.light import DIMENSIONS, LightMatcher
from spanwise.tasks.gim.matcher.parts import (
    FuzzyPartSummary,
    Neighbours,
    PlacedParts,
    QuantiserSummary,
    covered_runs,
    nearest,
)
from spanwise.tasks.gim.ngram.shards import Hosts
from spanwise.tasks.gim.ngram.units import TextUnit

LIGHT_COMPRESSION = Algorithm("compressing a light matcher's vectors", 1)

CENTROIDS = "centroids.npy"

_TRAINING_PER_LIST = 40
_RUNS_AT_ONCE = 16
# Neighbouring parts with about this many positions are a shard: they lie on one host, which gives one answer for all.
_SHARD_POSITIONS = 1 << 25


def train_centroids(
    matcher: LightMatcher, units: Sequence[TextUnit], lists: int, seed: int, attempt: Attempt
) -> QuantiserSummary:
    """Write the lists' centroids, from k-means over the vectors of positions drawn from `units`."""
    import faiss

    random = np.random.default_rng(seed)
    sizes = np.array([unit.summary.size for unit in units])
    counts = random.multinomial(_TRAINING_PER_LIST * lists, sizes / sizes.sum())
    sample = [
        matcher.embed(unit.tokens(), np.sort(random.integers(unit.summary.size, size=count)))
        for unit, count in zip(units, counts, strict=True)
    ]
    means = faiss.Kmeans(DIMENSIONS, lists, niter=8, spherical=True, seed=seed % 2**31)
    means.train(np.concatenate(sample))
    attempt.write_array(CENTROIDS, np.asarray(means.centroids))
    return QuantiserSummary(lists)


def write_part(
    matcher: LightMatcher, centroids: Output, unit: TextUnit, fraction: float, runs: slice, attempt: Attempt
) -> FuzzyPartSummary:
    """Embed and compress some of the runs that cover `fraction` of a unit. No whole vector is stored."""
    tokens = unit.tokens()
    covered = covered_runs(len(tokens), fraction)[runs]

    def batches() -> Iterator[tuple[Vectors, Ints]]:
        for first in range(0, len(covered), _RUNS_AT_ONCE):
            positions = np.concatenate([np.arange(*run) for run in covered[first : first + _RUNS_AT_ONCE]])
            positions = positions[tokens[positions] != matcher.tokenizer.end_of_text]
            labels = (positions + 1) * matcher.tokenizer.vocabulary + tokens[positions + 1]
            yield matcher.embed(tokens, positions), labels

    return FuzzyPartSummary(unit.key, write_lists(batches(), map_array(centroids.local(CENTROIDS)), attempt))


def search(
    centroids: Output,
    parts: PlacedParts,
    vocabulary: int,
    hosts: Hosts | None,
    queries: Vectors,
    neighbours: int,
    probes: int,
) -> Neighbours:
    """Return the positions nearest to `queries`. The answer is the same here as on `hosts`, however parts are cut."""
    search_shard = partial(_search_shard, centroids, vocabulary, queries, neighbours, probes)
    if hosts is None:
        return search_shard(parts)
    before = accumulate((part.summary.positions for part, _ in parts), initial=0)
    groups = groupby(zip(before, parts, strict=False), lambda pair: pair[0] // _SHARD_POSITIONS)
    shards = [[placed for _, placed in group] for _, group in groups]
    return nearest(hosts.run([(shard[0][0].key, partial(search_shard, shard)) for shard in shards]), neighbours)


def _search_shard(
    centroids: Output, vocabulary: int, queries: Vectors, neighbours: int, probes: int, parts: PlacedParts
) -> Neighbours:
    opened = _opened(centroids.folder)
    opened |= {part.folder: InvertedLists.open(part) for part, _ in parts if part.folder not in opened}
    lists = [(opened[part.folder], offset * vocabulary) for part, offset in parts]
    similarity, labels = search_lists(lists, map_array(centroids.local(CENTROIDS)), queries, neighbours, probes)
    return Neighbours(similarity, *np.divmod(labels, vocabulary))


@lru_cache(maxsize=1)
def _opened(_centroids: Location) -> dict[Location, InvertedLists]:
    """A process keeps the parts of one fuzzy index mapped."""
    return {}
