"""`count` and `search`: questions for an index that need no Ray."""

import logging
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.results import FUZZY_SPAN, Passage, Span
from spanwise.tasks.gim.ngram.selection import Selection
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.engine.hosts import hosts_at
from spanwise.workflows.index import INDEX
from spanwise.workflows.queries.config import CountConfig, SearchConfig, SelectionConfig

log = logging.getLogger(__name__)

_BY_CHARACTERS = {"substring", "ignore_case", "ignore_spacing", "whole_words"}


@dataclass(frozen=True)
class Suggestion:
    """A form of the text that occurs, where the text itself does not."""

    text: str
    count: int


@dataclass(frozen=True)
class GroupCount:
    """The count in the documents that have one value of a field."""

    value: Any
    count: int


@dataclass(frozen=True)
class Count:
    """`tokens` is empty where the text is matched by its characters."""

    count: int
    tokens: list[int]
    token_texts: list[str]
    suggestion: Suggestion | None
    _: KW_ONLY
    asked: dict[str, Any] | None = None  # The text with the settings that narrow or loosen it, if there are any.
    groups: list[GroupCount] | None = None

    def as_json(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        return {key: value for key, value in vars(self).items() if value is not None or key == "suggestion"}


@dataclass(frozen=True)
class Search(Count):
    occurrences: list[Passage]


@dataclass(frozen=True)
class FuzzySearch:
    tokens: list[int]
    token_texts: list[str]
    occurrences: list[Span]


def count(config: CountConfig) -> Count:
    """Return how often a text occurs, or in how many documents."""
    with hosts_at(config.address) as hosts:
        index = Index(Workspace.at(config.workspace).artifacts(INDEX), config.index, hosts=hosts)
        if not (asked := _asked(config, "documents", "by")):
            return _count(index, config.text)
        selection = index.select(config.text, **config.selection())
        groups = None
        if config.by:
            by_value = selection.count_by(config.by)
            groups = [GroupCount(each.value, each.documents if config.documents else each.hits) for each in by_value]
            groups.sort(key=lambda group: -group.count)
        return replace(_count_selection(index, selection, asked), groups=groups)


def search(config: SearchConfig) -> Search | FuzzySearch:
    """Return where a text occurs, or with `fuzzy` the passages that continue alike."""
    workspace = Workspace.at(config.workspace)
    with hosts_at(config.address) as hosts:
        index = Index(workspace.artifacts(INDEX), config.index, hosts=hosts)
        if asked := _asked(config, "documents", "offset", "sample"):
            selection = index.select(config.text, **config.selection())
            if config.sample:
                found = selection.sample(config.sample, config.context, seed=config.seed, documents=config.documents)
            else:
                found = selection.page(config.limit, config.context, offset=config.offset, documents=config.documents)
            return Search(**vars(_count_selection(index, selection, asked)), occurrences=found)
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


def _asked(config: SelectionConfig, *others: str) -> dict[str, Any] | None:
    settings = config.selection() | config.model_dump(include=set(others), exclude_defaults=True)
    return {"text": config.text, **settings} if settings else None


def _count_selection(index: Index, selection: Selection, asked: dict[str, Any]) -> Count:
    total = selection.document_count if asked.get("documents") else selection.hit_count
    if asked.keys() & _BY_CHARACTERS:
        return Count(total, [], [], None, asked=asked)
    for text in (*asked.get("and_", ()), *asked.get("not_", ())):
        if not text[0].isspace() and index.count(f" {text}") > index.count(text):
            log.warning("%r is rarer than %r, which has other tokens. --whole-words finds both.", text, f" {text}")
    return replace(_count(index, asked["text"]), count=total, asked=asked)


def _count(index: Index, text: str) -> Count:
    tokens = index.encode(text)
    if not tokens:
        raise InputError(f"the tokenizer makes no tokens of {text!r}.\nSearch for a text with a word in it.")
    occurrences = index.count(tokens)
    # Most tokenizers join a space to the word after it, so a miss is often a matter of spaces.
    forms = () if occurrences or text.isspace() else (f" {text}", f" {text.strip()}", text.strip())
    suggestion = next((Suggestion(form, times) for form in forms if (times := index.count(form))), None)
    return Count(occurrences, tokens, index.tokenizer.token_texts(tokens), suggestion)
