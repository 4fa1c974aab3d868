"""One prediction, traced to the spans behind it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Floats, Ints, Vectors
from spanwise.tasks.gim.ngram.results import FUZZY_SPAN, SPAN_CONTEXT, Document, Span
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import FAMILIES, NUMBER, SOURCES, UNIGRAM, Source, Tuning
from spanwise.tasks.gim.predict.context import shared_suffixes
from spanwise.tasks.gim.predict.evidence import gather
from spanwise.tasks.gim.predict.findings import Findings
from spanwise.tasks.gim.predict.gate import Statistics
from spanwise.tasks.gim.predict.methods import gim_choice
from spanwise.tasks.gim.predict.mixture import mix, source_shares
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.gim.predict.windows import Window

CONTEXT = "(context)"

_ONE_SOURCE = {"infinigram": "corpus", "exact": "context", "fuzzy": "fuzzy", "corpus-fuzzy": "corpus-fuzzy"}


@dataclass(frozen=True)
class Evidence:
    """What one source found, and its weight in the prediction."""

    source: str
    weight: float
    match_length: int | None  # Of an exact match, as are `match` and `occurrences`.
    match: str | None
    occurrences: int | None
    similarity: float | None  # The best, of a fuzzy source.


@dataclass(frozen=True)
class Contribution:
    """One source's part of a candidate's probability: its weight times `share`, the probability that it gives."""

    source: str
    probability: float
    share: float
    count: int | None
    spans: list[Span]


@dataclass(frozen=True)
class Candidate:
    token: int
    text: str
    probability: float  # The sum over `contributions`.
    contributions: list[Contribution]


@dataclass(frozen=True)
class Explanation:
    text: str
    tokens: list[int]
    method: str
    predicted: int
    predicted_text: str
    probability: float
    source: str  # The one that gives the prediction most.
    match_length: int | None
    sources: list[Evidence]
    candidates: list[Candidate]


def explain_next_token(
    sources: Sources, tuning: Tuning, text: str, method: str, threshold: int, top: int, spans: int
) -> Explanation:
    """Return the `top` candidates for the token after `text`, each with `spans` spans from each source."""
    context = Document(CONTEXT, CONTEXT, {}, text, sources.tokenizer.encode(text))
    ids = context.encoding.ids
    if not len(ids):
        raise InputError(f"the tokenizer makes no tokens of {text!r}.\nGive a text with a word in it.")
    fuzzy = sources.matcher if method not in ("exact", "infinigram") else None
    vectors = fuzzy.embed(ids) if fuzzy else None
    window = Window(0, 0, len(ids), len(ids) + 1)  # The token to predict is not known, and any will stand for it.
    batch = Batch([window], [np.append(ids, 0)], None if vectors is None else lambda _: vectors)
    (block,) = gather(sources, batch, tuning, sources.families)
    by_source = {name: findings for name, findings in block.findings.items() if findings.distinct[0]}
    weights = _weights(sources, by_source, method, threshold)

    dense = mix(by_source, sources.unigram, weights[None])[0]
    tokens = [int(token) for token in np.argsort(-dense, kind="stable")[:top] if dense[token] > 0]
    finder = _SpanFinder(sources, tuning, context, vectors, spans)
    candidates = []
    for token, shown in zip(tokens, sources.tokenizer.token_texts(tokens), strict=True):
        shares = source_shares(by_source, sources.unigram, np.array([token]))[0]
        weighted_shares = weights * shares
        parts = [
            _contribution(
                SOURCES[number],
                by_source.get(SOURCES[number].name),
                token,
                weighted_shares[number],
                shares[number],
                finder,
            )
            for number in np.argsort(-weighted_shares, kind="stable")
            if weighted_shares[number] > 0
        ]
        candidates.append(Candidate(token, shown, float(weighted_shares.sum()), parts))

    compared = ("corpus", "context", "fuzzy") if method == "gim" else ()
    evidence = {
        source.name: _evidence(source, by_source.get(source.name), float(weight), context)
        for weight, source in sorted(zip(weights, SOURCES, strict=True), key=lambda pair: -pair[0])
        if weight > 0 or (source.name in compared and source.name in by_source)
    }
    best = candidates[0]
    main_source = evidence[best.contributions[0].source]
    prediction = best.token, best.text, best.probability, main_source.source, main_source.match_length
    return Explanation(text, ids.tolist(), method, *prediction, list(evidence.values()), candidates)


def _weights(sources: Sources, by_source: dict[str, Findings], method: str, threshold: int) -> Floats:
    if method == "mixture":
        return np.asarray(sources.gate.weights(Statistics.of(by_source, 1), FAMILIES)[0])
    if method == "gim":
        corpus = by_source["corpus"].strength if "corpus" in by_source else None
        chosen = int(gim_choice(corpus, by_source["context"].strength, np.array(["fuzzy" in by_source]), threshold)[0])
    else:
        chosen = NUMBER[_ONE_SOURCE[method] if _ONE_SOURCE[method] in by_source else "context"]
    return np.array([float(number == chosen) for number in range(len(SOURCES))])


def _evidence(source: Source, findings: Findings | None, weight: float, context: Document) -> Evidence:
    if findings is None:
        return Evidence(source.name, weight, None, None, None, None)
    if source.is_fuzzy:
        return Evidence(source.name, weight, None, None, None, float(findings.strength[0]))
    length = int(findings.strength[0])
    match = context.passage(len(context.tokens) - length, length).text
    return Evidence(source.name, weight, length, match, int(findings.totals[0]), None)


def _contribution(
    source: Source, findings: Findings | None, token: int, probability: float, share: float, finder: _SpanFinder
) -> Contribution:
    if source is SOURCES[UNIGRAM] or findings is None:
        return Contribution(source.name, float(probability), float(share), None, [])
    count = None if source.is_fuzzy else round(share * findings.totals[0])
    return Contribution(source.name, float(probability), float(share), count, finder.find(source, findings, token))


@dataclass(frozen=True)
class _SpanFinder:
    """Finds up to `limit` spans that a token follows: the nearest, the latest in the context, or the corpus's first."""

    sources: Sources
    tuning: Tuning
    context: Document
    vectors: Vectors | None
    limit: int

    def find(self, source: Source, findings: Findings, token: int) -> list[Span]:
        ids = self.context.encoding.ids
        index = self.sources.index
        if source.is_fuzzy:
            places, similarity = self._nearest(source, token)
            holders = [
                index.excerpt_at(at, FUZZY_SPAN + SPAN_CONTEXT) if index and source.in_corpus else (self.context, at)
                for at in places.tolist()
            ]
            return [
                document.similar_span(at, float(cosine))
                for (document, at), cosine in zip(holders, similarity, strict=True)
            ]
        length = int(findings.strength[0])
        if index and source.in_corpus:
            starts = index.positions([*ids[len(ids) - length :].tolist(), token], self.limit)
            excerpts = (index.excerpt_at(start + length, length + SPAN_CONTEXT) for start in starts)
            return [document.span(at, length) for document, at in excerpts]
        shared = shared_suffixes(ids, range(len(ids), len(ids) + 1))[0]
        return [
            self.context.span(at, length)
            for at in np.flatnonzero((shared >= length) & (ids == token))[::-1][: self.limit].tolist()
        ]

    def _nearest(self, source: Source, token: int) -> tuple[Ints, Vectors]:
        if (fuzzy := self.sources.fuzzy_index) and source.in_corpus:
            ids = self.context.tokens
            query = fuzzy.queries(ids, range(len(ids), len(ids) + 1), self.vectors)
            near = fuzzy.search(query, self.tuning.neighbours, self.tuning.probes)
            places = near.positions[0]
            tokens = near.tokens[0]
            similarity = near.similarity[0]
        else:
            assert self.vectors is not None
            places = np.arange(1, len(self.vectors))
            tokens = self.context.tokens[1:]
            similarity = self.vectors[:-1] @ self.vectors[-1]
        rows = np.flatnonzero((tokens == token) & np.isfinite(similarity))
        rows = rows[np.argsort(-similarity[rows], kind="stable")][: self.limit]
        return places[rows], similarity[rows]
