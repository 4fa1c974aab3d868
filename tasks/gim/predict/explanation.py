"""One prediction, traced to the spans behind it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.ngram.results import Document, Span
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.block import Block
from spanwise.tasks.gim.predict.catalogue import NAMED, SOURCE_NAMES, UNIGRAM, Source, Tuning, Variant
from spanwise.tasks.gim.predict.continuations import Continuations
from spanwise.tasks.gim.predict.methods import ask, gim_choice_in
from spanwise.tasks.gim.predict.mixture import Mixture
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.gim.predict.spans import SpanFinder
from spanwise.tasks.gim.predict.windows import Window

CONTEXT = "(context)"

_COMPARED_BY_GIM = ("corpus", "context", "fuzzy")
_ONE_SOURCE = {"infinigram": "corpus", "exact": "context", "fuzzy": "fuzzy", "corpus-fuzzy": "corpus-fuzzy"}


@dataclass(frozen=True)
class Evidence:
    """What one source found, and its weight in the prediction."""

    source: str
    weight: float
    match_length: int | None  # Of an exact match, as are `match` and `occurrences`.
    match: str | None
    occurrences: int | None
    similarity: float | None  # The best, of a source that goes by similarity alone.
    favours: str | None = None  # Which spans, of a source that goes by likeness.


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
    emphasis: float = 1  # The gate's factor on this token's spans, which the shares include.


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

    def as_html(self) -> str:
        """Return it as one self-contained page."""
        from spanwise.tasks.gim.predict.page import explanation_page

        marked = []
        for number, candidate in enumerate(self.candidates):
            for span in (span for part in candidate.contributions for span in part.spans if span.document == CONTEXT):
                middle = span.char_start + len(span.match)
                marked += [(span.char_start, middle, f"match-{number}"), (middle, span.char_end, f"next-{number}")]
        return explanation_page(self, self.text, marked)

    def _repr_html_(self) -> str:
        from spanwise.tasks.gim.predict.page import framed

        return framed(self.as_html())


def explain_next_token(
    sources: Sources, tuning: Tuning, text: str, variant: Variant, top: int, spans: int
) -> Explanation:
    """Return the `top` candidates for the token after `text`, each with `spans` spans from each source."""
    context = Document(CONTEXT, CONTEXT, {}, text, sources.tokenizer.encode(text))
    ids = context.encoding.ids
    if not len(ids):
        raise InputError(f"the tokenizer makes no tokens of {text!r}.\nGive a text with a word in it.")
    fuzzy = sources.matcher if variant.method not in ("exact", "infinigram") else None
    vectors = fuzzy.embed(ids) if fuzzy else None
    window = Window(0, 0, len(ids), len(ids) + 1)  # The token to predict is not known, and any will stand for it.
    batch = Batch([window], [np.append(ids, 0)], None if vectors is None else lambda _: vectors)
    (block,) = ask(sources, batch, tuning, [variant], "corpus", "context")
    mixture = _mixture(sources, block, variant)

    finder = SpanFinder(sources, tuning, context, vectors, spans)
    ((_, (dense,)),) = mixture.dense()
    tokens = [int(token) for token in np.argsort(-dense, kind="stable")[:top] if dense[token] > 0]
    candidates = [_candidate(mixture, token, finder) for token in tokens]

    found = {name: continuations for name, continuations in block.by_source.items() if continuations.distinct[0]}
    weights = dict.fromkeys(filter(found.get, _COMPARED_BY_GIM), 0.0) if variant.method == "gim" else {}
    totals = zip(mixture.sources, mixture.source_totals()[0].tolist(), strict=True)
    weights |= {source.name: weight for source, weight in totals if weight > 0}
    evidence = {
        name: _evidence(NAMED[name], found.get(name), weight, context)
        for name, weight in sorted(weights.items(), key=lambda pair: -pair[1])
    }
    best = candidates[0]
    main_source = evidence[best.contributions[0].source]
    prediction = best.token, best.text, best.probability, main_source.source, main_source.match_length
    return Explanation(text, ids.tolist(), variant.method, *prediction, list(evidence.values()), candidates)


def _mixture(sources: Sources, block: Block, variant: Variant) -> Mixture:
    """Every method is a mixture. All but one give all the weight to a single source."""
    if variant.method == "mixture":
        return sources.gate.mix(block, sources.unigram)
    if variant.method == "gim":
        name = SOURCE_NAMES[gim_choice_in(sources, block, variant)[0]]
    else:
        name = _ONE_SOURCE[variant.method]
    chosen = NAMED[name if name in block.by_source and block.by_source[name].distinct[0] else "context"]
    return Mixture.linear([chosen, UNIGRAM], block.by_source, sources.unigram, np.array([[1.0, 0.0]]))


def _evidence(source: Source, continuations: Continuations | None, weight: float, context: Document) -> Evidence:
    if continuations is None or source.likeness:
        return Evidence(source.name, weight, None, None, None, None, source.favours)
    if source.is_fuzzy:
        return Evidence(source.name, weight, None, None, None, float(continuations.strength[0]))
    length = int(continuations.strength[0])
    match = context.passage(len(context.tokens) - length, length).text
    return Evidence(source.name, weight, length, match, int(continuations.totals[0]), None)


def _candidate(mixture: Mixture, token: int, finder: SpanFinder) -> Candidate:
    tokens = np.array([token])
    (probabilities,) = mixture.contributions(tokens)
    (weights,) = mixture.source_totals()
    parts = []
    for number in np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]:
        source = mixture.sources[number]
        continuations = mixture.continuations.get(source.name)
        count = (
            round(continuations.share(tokens)[0] * continuations.totals[0])
            if continuations and source.is_exact
            else None
        )
        spans = finder.find(source, continuations, token) if continuations else []
        probability = float(probabilities[number])
        parts.append(Contribution(source.name, probability, probability / float(weights[number]), count, spans))
    (text,) = finder.sources.tokenizer.token_texts(tokens)
    return Candidate(token, text, float(probabilities.sum()), parts, float(mixture.emphasis(tokens)[0]))
