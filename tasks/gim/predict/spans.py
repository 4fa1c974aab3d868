"""Finding the spans from which a source gave a token its probability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.gim.matcher.parts import Neighbours
from spanwise.tasks.gim.ngram.results import FUZZY_SPAN, SPAN_CONTEXT, Document, Span
from spanwise.tasks.gim.predict.catalogue import Source, Tuning
from spanwise.tasks.gim.predict.context import shared_suffixes
from spanwise.tasks.gim.predict.continuations import Continuations
from spanwise.tasks.gim.predict.likeness import Comparison, Layout
from spanwise.tasks.gim.predict.sources import Sources


@dataclass(frozen=True)
class SpanFinder:
    """Finds spans for the position after a text."""

    sources: Sources
    tuning: Tuning
    context: Document
    vectors: Vectors | None
    limit: int

    def find(self, source: Source, continuations: Continuations, token: int) -> list[Span]:
        """Return up to `limit` spans that `token` follows: the heaviest, the context's latest or the corpus's first."""
        if source.is_exact:
            length = int(continuations.strength[0])
            return self._counted_in_corpus(length, token) if source.in_corpus else self._counted(length, token)
        return self._weighed_in_corpus(token) if source.in_corpus else self._weighed(source, token)

    def _counted(self, length: int, token: int) -> list[Span]:
        ids = self.context.encoding.ids
        (shared,) = shared_suffixes(ids, range(len(ids), len(ids) + 1))
        latest = np.flatnonzero((shared >= length) & (ids == token))[::-1]
        return [self.context.span(at, length) for at in latest[: self.limit].tolist()]

    def _counted_in_corpus(self, length: int, token: int) -> list[Span]:
        index = self.sources.index
        assert index
        ids = self.context.tokens
        starts = index.positions([*ids[len(ids) - length :].tolist(), token], self.limit)
        excerpts = (index.excerpt_at(start + length, length + SPAN_CONTEXT) for start in starts)
        return [document.span(at, length) for document, at in excerpts]

    def _weighed(self, source: Source, token: int) -> list[Span]:
        comparison = self._comparison
        (scores,) = comparison.scores(source.likeness) if source.likeness else comparison.cosines(1)
        places = self._best(scores, self.context.tokens == token).tolist()
        if source.is_fuzzy:
            return [self.context.similar_span(at, float(comparison.cosines(1)[0, at])) for at in places]
        return [self.context.span(at, min(at, FUZZY_SPAN)) for at in places]

    def _weighed_in_corpus(self, token: int) -> list[Span]:
        index = self.sources.index
        assert index
        near = self._neighbours
        spans = []
        for rank in self._best(near.similarity[0], near.tokens[0] == token):
            document, at = index.excerpt_at(int(near.positions[0, rank]), FUZZY_SPAN + SPAN_CONTEXT)
            spans.append(document.similar_span(at, float(near.similarity[0, rank])))
        return spans

    def _best(self, scores: Vectors, wanted: Ints) -> Ints:
        rows = np.flatnonzero(wanted & np.isfinite(scores))
        return rows[np.argsort(-scores[rows], kind="stable")][: self.limit]

    @cached_property
    def _comparison(self) -> Comparison:
        ids = self.context.tokens
        layout = Layout.of(np.append(ids, 0), self.sources.tokenizer)  # Any token stands for the one to predict.
        stand_in = self.sources.stand_in
        vectors = stand_in.embed(ids, np.arange(len(ids))) if stand_in else self.vectors
        return Comparison(layout, vectors, range(len(ids), len(ids) + 1))

    @cached_property
    def _neighbours(self) -> Neighbours:
        fuzzy = self.sources.fuzzy_index
        assert fuzzy
        ids = self.context.tokens
        query = fuzzy.queries(ids, range(len(ids), len(ids) + 1), self.vectors)
        return fuzzy.search(query, self.tuning.neighbours, self.tuning.probes)
