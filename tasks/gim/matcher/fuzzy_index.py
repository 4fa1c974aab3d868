"""The fuzzy index: corpus positions by their compressed vectors.

Each part covers some positions of one unit of the corpus, so it outlives additions and merges of the exact index. An
index with a light matcher lists that, its centroids and its parts. One of a user's matcher lists a quantiser and its
parts.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from itertools import accumulate

import numpy as np

from spanwise.storage.filesystem.arrays import Tokens, Vectors
from spanwise.storage.workspace.artifacts import Artifacts, Manifest
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher import faiss_parts
from spanwise.tasks.gim.matcher.light import WEIGHTS, LightMatcher
from spanwise.tasks.gim.matcher.parts import FuzzyPartSummary, Neighbours, PlacedParts
from spanwise.tasks.gim.ngram.index import Index


class FuzzyIndex:
    def __init__(self, manifest: Manifest, index: Index) -> None:
        self.manifest = manifest
        self.index = index
        self.reference = manifest.reference
        self.key = manifest.version
        first = manifest.parts[0]
        self.own_matcher = LightMatcher.of(first, index.stored_tokenizer.identity) if WEIGHTS in first.files else None

    @classmethod
    def find(cls, fuzzy_indices: Artifacts, index: Index, matcher_keys: Collection[str] | None) -> FuzzyIndex | None:
        """Return the current fuzzy index of this text, or else the fullest, among those that can be searched.

        matcher_keys: of the matchers that are at hand. None is any. An index with its own needs none.
        """
        text_version = index.text_version
        fitting = [
            manifest
            for manifest in fuzzy_indices.versions(index.name)
            if manifest.details["index_version"] == text_version
            and (matcher_keys is None or manifest.details["matcher_key"] in (None, *matcher_keys))
        ]
        if not fitting:
            return None
        current = fuzzy_indices.open(index.name).version
        best = max(fitting, key=lambda manifest: (manifest.version == current, manifest.details["positions"]))
        return cls(best.require_valid(), index)

    def queries(self, text: Tokens, positions: range, vectors: Vectors | None) -> Vectors:
        """Return (positions, dimensions): what to search for, to predict the tokens of `text` at `positions`.

        vectors: of `text`, from the matcher that the index was built with, unless that is its own.
        """
        if self.own_matcher:
            return self.own_matcher.embed(text, np.array(positions) - 1)
        assert vectors is not None
        return np.asarray(vectors[positions.start - 1 : positions.stop - 1])

    def search(self, queries: Vectors, neighbours: int, probes: int) -> Neighbours:
        """Return the corpus positions nearest to each of `queries` (queries, dimensions)."""
        request = np.ascontiguousarray(queries, np.float32), neighbours, probes
        shards = self.index.shards
        if not self.own_matcher:
            return faiss_parts.search(self.manifest, self.parts, shards, *request)
        from spanwise.tasks.gim.matcher import light_parts

        return light_parts.search(self.manifest.parts[1], self.parts, self.index.vocabulary, shards.hosts, *request)

    @cached_property
    def parts(self) -> PlacedParts:
        """The parts in the order of the corpus, in which a unit may occur twice."""
        by_unit: dict[str, dict[str, Output[FuzzyPartSummary]]] = {}
        for stored in self.manifest.parts[2 if self.own_matcher else 1 :]:
            part = stored.typed(FuzzyPartSummary)
            by_unit.setdefault(part.summary.shard, {})[part.key] = part
        units = self.index.units
        offsets = accumulate((unit.summary.size for unit in units), initial=0)
        placed = zip(units, offsets, strict=False)
        return [(part, offset) for unit, offset in placed for part in by_unit.get(unit.key, {}).values()]
