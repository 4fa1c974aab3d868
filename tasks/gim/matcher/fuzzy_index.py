"""The fuzzy index: corpus positions by their vectors, compressed and searched by FAISS.

Each part covers some positions of one shard. An entry's id is its position there, so the exact index gives the token
that follows it, and its document.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.artifacts import Artifacts, Manifest
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher import vectors
from spanwise.tasks.gim.matcher.vectors import VectorsSummary
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.texts import Texts

FILE = "index.faiss"

COMPRESSION = Algorithm("compressing vectors", 1)

_CODES = 120  # Of four bits each. With its 8-byte id, a position takes 68 bytes.
# FAISS's SIMD search is many times faster, but works on a copy in memory. A larger index is searched where it lies.
_COPIED_BYTES = 2 << 30
_WIDEST = 240
_TRAINING_PER_LIST = 64
_LEAST_TRAINING = 4096
_SEARCHING = threading.Lock()  # The number of probes is a searcher's own state.


@dataclass(frozen=True)
class Neighbours:
    """(queries, neighbours) each, nearest first. One that was not found has a similarity of minus infinity."""

    similarity: Vectors
    positions: Ints  # In the corpus, of the token after the neighbour.
    tokens: Ints

    def take(self, columns: Ints) -> Neighbours:
        """Return each query's neighbours at `columns`, which is (queries, any)."""
        return Neighbours(*(np.take_along_axis(values, columns, axis=1) for values in vars(self).values()))

    def by_token(self) -> Neighbours:
        """Return each query's neighbours in order of their next tokens."""
        return self.take(np.argsort(self.tokens, axis=1, kind="stable"))


@dataclass(frozen=True)
class QuantiserSummary:
    lists: int


@dataclass(frozen=True)
class FuzzyPartSummary:
    shard: str  # The key of the shard whose positions it holds.
    positions: int


class FuzzyIndex:
    def __init__(self, manifest: Manifest, index: Index) -> None:
        self.manifest = manifest
        self.index = index
        self.reference = manifest.reference
        self.key = manifest.version
        self._parts: dict[str, list[Output]] = {}  # By the key of their shard.
        for part in manifest.parts[1:]:  # The first is the quantiser.
            self._parts.setdefault(part.typed(FuzzyPartSummary).summary.shard, []).append(part)

    @classmethod
    def find(cls, fuzzy_indices: Artifacts, index: Index, matcher_key: str | None) -> FuzzyIndex | None:
        """Return the current fuzzy index of this version of `index` and this matcher, or else the fullest that fits."""
        fitting = [
            manifest
            for manifest in fuzzy_indices.versions(index.name)
            if manifest.details["index_version"] == index.version
            and matcher_key in (None, manifest.details["matcher_key"])
        ]
        if not fitting:
            return None
        current = fuzzy_indices.open(index.name).version
        best = max(fitting, key=lambda manifest: (manifest.version == current, manifest.details["positions"]))
        return cls(best.require_valid(), index)

    def search(self, queries: Vectors, neighbours: int, probes: int) -> Neighbours:
        """Return the corpus positions nearest to each of `queries` (queries, dimensions)."""
        small = self.manifest.size_in_bytes <= _COPIED_BYTES
        arguments = self.reference, small, np.ascontiguousarray(queries, np.float32), neighbours, probes
        shards = self.index.shards
        searches = (
            (number, self._parts[shard.output.key], *arguments)
            for number, shard in enumerate(shards)
            if shard.output.key in self._parts
        )
        return _nearest(shards.ask(_search_shard, searches), neighbours)


def _search_shard(
    shard: Shard, parts: Sequence[Output], reference: str, small: bool, queries: Vectors, neighbours: int, probes: int
) -> Neighbours:
    import faiss

    def search(part: Output) -> Neighbours:
        with _SEARCHING:
            opened = _searchers(reference, small)
            if part.folder not in opened:
                opened[part.folder] = (_copied if small else _mapped)(part.local(FILE))
            lists = faiss.extract_index_ivf(opened[part.folder])
            lists.nprobe = min(probes, lists.nlist)  # Given more, the SIMD search returns nonsense.
            similarity, ids = opened[part.folder].search(queries, neighbours)
        similarity[ids < 0] = -np.inf
        return Neighbours(similarity, shard.offset + ids + 1, shard.tokens[ids + 1].astype(np.int64))

    return _nearest(map(search, parts), neighbours)


def _nearest(results: Iterable[Neighbours], count: int) -> Neighbours:
    def merge(best: Neighbours, more: Neighbours) -> Neighbours:
        both = Neighbours(*map(np.hstack, zip(vars(best).values(), vars(more).values(), strict=True)))
        return both.take(np.argsort(-both.similarity, axis=1, kind="stable")[:, :count])

    return reduce(merge, results)


@lru_cache(maxsize=1)
def _searchers(_reference: str, _small: bool) -> dict[Location, Any]:
    """A process keeps the parts of one fuzzy index open."""
    return {}


def _mapped(file: Path) -> Any:
    import faiss

    return faiss.read_index(str(file), faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)


def _copied(file: Path) -> Any:
    import faiss

    mapped = _mapped(file)
    copy: Any = faiss.IndexIVFPQFastScan(faiss.downcast_index(faiss.extract_index_ivf(mapped)))
    if isinstance(mapped, faiss.IndexPreTransform):
        copy = faiss.IndexPreTransform(mapped.chain.at(0), copy)
    copy.referenced_objects = [*getattr(copy, "referenced_objects", ()), mapped]  # It uses the other's centroids.
    return copy


def lists_for(positions: int) -> int:
    """Return how many inverted lists suit so many positions: a power of two near their square root."""
    return 1 << min(14, max(0, round(np.log2(positions) / 2)))


def train_quantiser(embedded: Sequence[Output], lists: int, seed: int, attempt: Attempt) -> QuantiserSummary:
    """Write an empty FAISS index, trained on a sample of the vectors."""
    import faiss

    random = np.random.default_rng(seed)
    wanted = max(_LEAST_TRAINING, _TRAINING_PER_LIST * lists)
    arrays = (map_array(output.local(vectors.FILE)) for output in embedded)
    sample = np.concatenate(
        [array[np.sort(random.permutation(len(array))[: wanted // len(embedded) + 1])] for array in arrays],
        dtype=np.float32,
    )
    sample = sample[sample.any(axis=1)]
    dimensions = sample.shape[1]
    sample = np.resize(sample, (max(len(sample), 16, lists), dimensions))  # FAISS needs a point for each centroid.
    width = min(dimensions, _WIDEST)
    codes = max(size for size in range(1, _CODES + 1) if width % size == 0)
    index = faiss.index_factory(width, f"IVF{lists},PQ{codes}x4np", faiss.METRIC_INNER_PRODUCT)
    inner: Any = faiss.downcast_index(index)
    for clustering in (inner.cp, inner.pq.cp):
        clustering.seed = seed % 2**31
        clustering.niter = 10
        clustering.min_points_per_centroid = 1
    if width < dimensions:
        index = faiss.IndexPreTransform(_main_directions(sample, width), index)
    index.train(sample)
    attempt.write(FILE, faiss.serialize_index(index).data)
    return QuantiserSummary(lists)


def compress(
    quantiser: Output, shard: Output, embedded: Sequence[Output[VectorsSummary]], attempt: Attempt
) -> FuzzyPartSummary:
    """Write the part of the index that holds these vectors of one shard."""
    import faiss

    index = faiss.read_index(str(quantiser.local(FILE)))
    for embeddings, positions in entries(shard, embedded):
        index.add_with_ids(embeddings, positions)
    attempt.write(FILE, faiss.serialize_index(index).data)
    return FuzzyPartSummary(shard.key, index.ntotal)


def entries(shard: Output, embedded: Sequence[Output[VectorsSummary]]) -> Iterator[tuple[Vectors, Ints]]:
    """Yield vectors with their positions in the shard, less the ends of documents, which nothing follows."""
    texts = Texts(shard)
    for output in embedded:
        positions = np.concatenate([np.arange(*run) for run in output.summary.runs])
        inside = ~np.isin(positions + 1, texts.starts)
        yield map_array(output.local(vectors.FILE))[inside].astype(np.float32), positions[inside]


def _main_directions(sample: Vectors, width: int) -> Any:
    """Return the projection that best keeps dot products. FAISS's own PCA subtracts the mean, which changes them."""
    import faiss

    directions = np.linalg.eigh(sample.T @ sample)[1][:, -width:]
    # Rotated, so that each code has about the same variance to describe.
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    transform = faiss.LinearTransform(sample.shape[1], width, False)
    faiss.copy_array_to_vector((directions @ rotation).T.astype(np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform
