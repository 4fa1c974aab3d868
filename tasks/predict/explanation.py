"""One prediction, traced to the spans behind it."""

from collections.abc import Callable
from dataclasses import dataclass

from spanwise.storage.errors import InputError
from spanwise.tasks.ngram.results import Document, NextTokens, Passage
from spanwise.tasks.predict.context import context_next_tokens
from spanwise.tasks.predict.sources import Sources

CONTEXT = "(context)"


@dataclass(frozen=True)
class Span:
    """A place where the match was followed by a candidate. Its four texts, joined, are a slice of the document."""

    document: str
    char_start: int  # Of `match`.
    char_end: int  # Of `continuation`.
    before: str
    match: str
    continuation: str
    after: str


@dataclass(frozen=True)
class Candidate:
    token: int
    text: str
    count: int
    probability: float
    spans: list[Span]


@dataclass(frozen=True)
class Evidence:
    """What one source found. The prediction is the sum over sources of `weight` times their probabilities."""

    source: str
    weight: float
    match_length: int
    match: str
    occurrences: int
    candidates: list[Candidate]


@dataclass(frozen=True)
class Explanation:
    text: str
    tokens: list[int]
    method: str
    predicted: int
    predicted_text: str
    probability: float
    source: str
    match_length: int
    sources: list[Evidence]


def explain_next_token(sources: Sources, text: str, method: str, top: int, spans: int) -> Explanation:
    tokenizer, index = sources.tokenizer, sources.index
    own = Document(CONTEXT, CONTEXT, {}, text, tokenizer.encode(text))
    ids = own.encoding.ids
    if not len(ids):
        raise InputError(f"the tokenizer makes no tokens of {text!r}.\nGive a text with a word in it.")
    in_context, positions = context_next_tokens(ids, tokenizer.identity.vocabulary)
    in_corpus = index.next_tokens(ids) if index and method != "exact" else None
    from_corpus = in_corpus and (method == "infinigram" or in_corpus.match_length > in_context.match_length)

    def evidence(
        source: str, weight: float, found: NextTokens, places: Callable[[int], list[tuple[Document, int]]]
    ) -> Evidence:
        length, tokens = found.match_length, found.tokens[:top].tolist()
        candidates = [
            Candidate(token, shown, int(count), float(share), [_span(*place, length) for place in places(token)])
            for token, shown, count, share in zip(
                tokens, tokenizer.token_texts(tokens), found.counts, found.probabilities, strict=False
            )
        ]
        match = own.passage(len(ids) - length, length).text
        return Evidence(source, weight, length, match, int(found.counts.sum()), candidates)

    found = []
    if method != "infinigram":

        def in_own(token: int) -> list[tuple[Document, int]]:
            return [(own, int(at)) for at in positions[ids[positions] == token][::-1][:spans]]

        found.append(evidence("context", float(not from_corpus), in_context, in_own))
    if index and in_corpus:
        match = ids[len(ids) - in_corpus.match_length :].tolist()

        def in_index(token: int) -> list[tuple[Document, int]]:
            return [index.document_at(start + len(match)) for start in index.positions([*match, token], spans)]

        found.append(evidence("corpus", float(bool(from_corpus)), in_corpus, in_index))
    found.sort(key=lambda item: -item.weight)
    chosen, best = found[0], found[0].candidates[0]
    prediction = best.token, best.text, best.probability, chosen.source, chosen.match_length
    return Explanation(text, ids.tolist(), method, *prediction, found)


def _span(document: Document, position: int, length: int) -> Span:
    """Return the token at `position` with the `length` matched tokens before it."""
    whole: Passage = document.passage(position - length, length + 1)
    split = document.passage(position, 1).char_start - whole.char_start
    texts = whole.before, whole.text[:split], whole.text[split:], whole.after
    return Span(document.id, whole.char_start, whole.char_end, *texts)
