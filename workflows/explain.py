"""`explain`: one prediction, with the spans behind it."""

from spanwise.storage.workspace import Workspace
from spanwise.tasks.predict.explanation import Explanation, explain_next_token
from spanwise.workflows.configs import ExplainConfig
from spanwise.workflows.sources import resolve_sources


def explain(config: ExplainConfig) -> Explanation:
    sources = resolve_sources(Workspace.at(config.workspace), config)
    sources.check([config.method])
    return explain_next_token(sources, config.text, config.method, config.top, config.spans)
