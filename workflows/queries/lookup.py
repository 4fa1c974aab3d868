"""`count` and `search`: questions for an index that need no Ray."""

from dataclasses import dataclass

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.results import FUZZY_SPAN, Passage, Span
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.engine.hosts import hosts_at
from spanwise.workflows.index import INDEX
from spanwise.workflows.queries.config import CountConfig, SearchConfig


@dataclass(frozen=True)
class Suggestion:
    """A form of the text that occurs, where the text itself does not."""

    text: str
    count: int


@dataclass(frozen=True)
class Count:
    count: int
    tokens: list[int]
    token_texts: list[str]
    suggestion: Suggestion | None


@dataclass(frozen=True)
class Search(Count):
    occurrences: list[Passage]


@dataclass(frozen=True)
class FuzzySearch:
    tokens: list[int]
    token_texts: list[str]
    occurrences: list[Span]


def count(config: CountConfig) -> Count:
    """Return how often a text occurs."""
    with hosts_at(config.address) as hosts:
        return _count(Index(Workspace.at(config.workspace).artifacts(INDEX), config.index, hosts=hosts), config.text)


def search(config: SearchConfig) -> Search | FuzzySearch:
    """Return where a text occurs, or with `fuzzy` the passages that continue alike."""
    workspace = Workspace.at(config.workspace)
    with hosts_at(config.address) as hosts:
        index = Index(workspace.artifacts(INDEX), config.index, hosts=hosts)
        counted = _count(index, config.text)
        if config.fuzzy:
            return FuzzySearch(counted.tokens, counted.token_texts, _similar(workspace, index, counted.tokens, config))
        return Search(**vars(counted), occurrences=index.search(counted.tokens, config.limit, config.context))


def _similar(workspace: Workspace, index: Index, tokens: list[int], config: SearchConfig) -> list[Span]:
    """Return the places where the matcher expects the same next token as after `tokens`, nearest first."""
    from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyIndex
    from spanwise.workflows.sources import resolve_matcher

    remedy = f"Run `spanwise embed {index.name}`."
    fuzzy = FuzzyIndex.find(workspace.artifacts(FUZZY_INDEX), index, None)
    if fuzzy is None:
        raise InputError(f"this version of the index {index.name!r} has no fuzzy index.\n{remedy}")
    details = fuzzy.manifest.details
    if fuzzy.own_matcher:
        query = fuzzy.own_matcher.embed(np.array(tokens), np.array([len(tokens) - 1]))
    else:
        matcher, _ = resolve_matcher(workspace, details["matcher"], details["dtype"])
        if matcher.key != details["matcher_key"]:
            raise InputError(f"the matcher {matcher.name!r} has changed since the fuzzy index was built.\n{remedy}")
        query = matcher.embed(np.array(tokens), len(tokens) - 1)
    limit = details["positions"] if config.limit is None else config.limit
    near = fuzzy.search(query, max(1, min(limit, details["positions"])), config.probes)
    places = [
        (*index.excerpt_at(at, FUZZY_SPAN + config.context), cosine)
        for at, cosine in zip(near.positions[0].tolist(), near.similarity[0].tolist(), strict=True)
        if cosine > -np.inf
    ]
    return [document.similar_span(at, cosine, config.context) for document, at, cosine in places[:limit]]


def _count(index: Index, text: str) -> Count:
    tokens = index.encode(text)
    if not tokens:
        raise InputError(f"the tokenizer makes no tokens of {text!r}.\nSearch for a text with a word in it.")
    occurrences = index.count(tokens)
    # Most tokenizers join a space to the word after it, so a miss is often a matter of spaces.
    forms = () if occurrences or text.isspace() else (f" {text}", f" {text.strip()}", text.strip())
    suggestion = next((Suggestion(form, times) for form in forms if (times := index.count(form))), None)
    return Count(occurrences, tokens, index.tokenizer.token_texts(tokens), suggestion)
