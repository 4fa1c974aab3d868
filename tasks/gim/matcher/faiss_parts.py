"""The parts of a fuzzy index of a user's matcher, whose long vectors FAISS compresses and searches.

An entry's id is its position in its unit of the corpus, so the exact index gives the token that follows it.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors, map_array
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher import vectors
from spanwise.tasks.gim.matcher.parts import FuzzyPartSummary, Neighbours, PlacedParts, QuantiserSummary, nearest
from spanwise.tasks.gim.matcher.vectors import VectorsSummary
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.shards import Shards
from spanwise.tasks.gim.ngram.units import TextUnit

FILE = "index.faiss"

COMPRESSION = Algorithm("compressing vectors", 1)

_CODES = 120  # Of four bits each. With its 8-byte id, a position takes 68 bytes.
# FAISS's SIMD search is many times faster, but works on a copy in memory. A larger index is searched where it lies.
_COPIED_BYTES = 2 << 30
_WIDEST = 240
_TRAINING_PER_LIST = 64
_LEAST_TRAINING = 4096
_SEARCHING = threading.Lock()  # The number of probes is a searcher's own state.


def search(
    manifest: Manifest, parts: PlacedParts, shards: Shards, queries: Vectors, neighbours: int, probes: int
) -> Neighbours:
    """Return the positions nearest to `queries`. Each part is searched where the shard with its tokens lies."""
    holders = np.searchsorted([shard.offset for shard in shards], [offset for _, offset in parts], side="right") - 1
    arguments = manifest.reference, manifest.size_in_bytes <= _COPIED_BYTES, queries, neighbours, probes
    searches = (
        (number, [placed for _, placed in group], *arguments)
        for number, group in groupby(zip(holders.tolist(), parts, strict=True), itemgetter(0))
    )
    return nearest(shards.ask(_search_shard, searches), neighbours)


def _search_shard(
    shard: Shard, parts: PlacedParts, reference: str, small: bool, queries: Vectors, neighbours: int, probes: int
) -> Neighbours:
    import faiss

    def search_part(part: Output, offset: int) -> Neighbours:
        with _SEARCHING:
            opened = _searchers(reference, small)
            if part.folder not in opened:
                opened[part.folder] = (_copied if small else _mapped)(part.local(FILE))
            lists = faiss.extract_index_ivf(opened[part.folder])
            lists.nprobe = min(probes, lists.nlist)  # Given more, the SIMD search returns nonsense.
            similarity, ids = opened[part.folder].search(queries, neighbours)
        similarity[ids < 0] = -np.inf
        positions = offset + ids + 1
        return Neighbours(similarity, positions, shard.tokens[positions - shard.offset].astype(np.int64))

    return nearest(starmap(search_part, parts), neighbours)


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
    quantiser: Output, unit: TextUnit, embedded: Sequence[Output[VectorsSummary]], attempt: Attempt
) -> FuzzyPartSummary:
    """Write the part of the index that holds these vectors of one unit."""
    import faiss

    index = faiss.read_index(str(quantiser.local(FILE)))
    for embeddings, positions in entries(unit, embedded):
        index.add_with_ids(embeddings, positions)
    attempt.write(FILE, faiss.serialize_index(index).data)
    return FuzzyPartSummary(unit.key, index.ntotal)


def entries(unit: TextUnit, embedded: Sequence[Output[VectorsSummary]]) -> Iterator[tuple[Vectors, Ints]]:
    """Yield vectors with their positions in the unit, less the ends of documents, which nothing follows."""
    starts = unit.starts()
    for output in embedded:
        positions = np.concatenate([np.arange(*run) for run in output.summary.runs])
        inside = ~np.isin(positions + 1, starts)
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
