"""`explain`: one prediction, with the spans behind it."""

import logging

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.predict.explanation import Explanation, explain_next_token
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.workflows.engine.hosts import hosts_at
from spanwise.workflows.queries.config import ExplainConfig
from spanwise.workflows.sources import caveats, is_gated, resolve_sources, tuning_of

log = logging.getLogger(__name__)


def explain(config: ExplainConfig) -> Explanation:
    """Return the prediction after a text, with its spans."""
    workspace = Workspace.at(config.workspace)
    with hosts_at(config.address if config.index else None) as hosts:
        sources = resolve_sources(workspace, config, hosts=hosts)
        for caveat in caveats(workspace, sources):
            log.warning("%s", caveat)
        return _explain(config, sources)


def _explain(config: ExplainConfig, sources: Sources) -> Explanation:
    methods = sources.check([config.method or ("mixture" if sources.matcher or sources.fuzzy_index else "gim")])
    thresholds = [config.threshold]
    (variant,) = sources.variants(methods, thresholds, ablate=False, gated=is_gated(config, thresholds, sources.gate))
    tuning = tuning_of(config, sources.matcher)
    explanation = explain_next_token(sources, tuning, config.text, variant, config.top, config.spans)
    if config.html:
        Location.parse(config.html).write_bytes(explanation.as_html().encode())
    return explanation
