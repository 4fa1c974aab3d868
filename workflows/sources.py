"""Opening the sources that a config names, and checking that they fit together."""

from spanwise.storage.workspace import Workspace
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.tasks.ngram.index import Index
from spanwise.tasks.predict.sources import Sources
from spanwise.workflows.configs import DEFAULT_TOKENIZER, SourcesConfig


def resolve_sources(workspace: Workspace, config: SourcesConfig) -> Sources:
    if config.index is None:
        return Sources(workspace, load_tokenizer(config.tokenizer or DEFAULT_TOKENIZER), None)
    index = Index(workspace, config.index)
    if config.tokenizer:
        index.tokenizer.identity.require_same(load_tokenizer(config.tokenizer).identity, f"the index {index.name!r}")
    return Sources(workspace, index.tokenizer, index)
