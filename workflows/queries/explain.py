"""`explain`: one prediction, with the spans behind it."""

import logging

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.predict.explanation import Explanation, explain_next_token
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.workflows.configs import ExplainConfig
from spanwise.workflows.engine.hosts import hosts_at
from spanwise.workflows.sources import caveats, resolve_sources, tuning_of

log = logging.getLogger(__name__)


def explain(config: ExplainConfig) -> Explanation:
    with hosts_at(config.address if config.index else None) as hosts:
        return _explain(config, resolve_sources(Workspace.at(config.workspace), config, hosts=hosts))


def _explain(config: ExplainConfig, sources: Sources) -> Explanation:
    for caveat in caveats(sources):
        log.warning("%s", caveat)
    (method,) = sources.check([config.method or ("mixture" if config.matcher else "gim")])
    shown = config.top, config.spans
    explanation = explain_next_token(
        sources, tuning_of(config, sources.matcher), config.text, method, config.threshold, *shown
    )
    if config.html:
        from spanwise.tasks.gim.predict.page import explanation_page

        Location.parse(config.html).write_bytes(explanation_page(explanation).encode())
    return explanation
