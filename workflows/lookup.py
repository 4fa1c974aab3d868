"""`count` and `search`: questions for an index that need no Ray."""

from dataclasses import dataclass

from spanwise.storage.errors import InputError
from spanwise.storage.workspace import Workspace
from spanwise.tasks.ngram.index import Index
from spanwise.tasks.ngram.results import Passage
from spanwise.workflows.configs import CountConfig, SearchConfig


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


def count(config: CountConfig) -> Count:
    return _count(Index(Workspace.at(config.workspace), config.index), config.text)


def search(config: SearchConfig) -> Search:
    index = Index(Workspace.at(config.workspace), config.index)
    found = _count(index, config.text)
    return Search(**vars(found), occurrences=index.search(found.tokens, config.limit, config.context))


def _count(index: Index, text: str) -> Count:
    tokens = index.encode(text)
    if not tokens:
        raise InputError(f"the tokenizer makes no tokens of {text!r}.\nSearch for a text with a word in it.")
    found = index.count(tokens)
    # Most tokenizers join a space to the word after it, so a miss is often a matter of spaces.
    forms = () if found or text.isspace() else (f" {text}", f" {text.strip()}", text.strip())
    suggestions = (Suggestion(form, index.count(form)) for form in forms)
    return Count(found, tokens, index.tokenizer.token_texts(tokens), next((s for s in suggestions if s.count), None))
