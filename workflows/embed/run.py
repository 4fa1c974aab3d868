"""`embed`: add a fuzzy index to an index."""

from typing import Any

from spanwise.tasks.gim.ngram.index import Index
from spanwise.workflows.embed import FUZZY_INDEX, light, staged
from spanwise.workflows.embed.config import EmbedConfig
from spanwise.workflows.embed.tables import EmbedSummary
from spanwise.workflows.engine.job import Job
from spanwise.workflows.index import INDEX
from spanwise.workflows.sources import resolve_matcher


def embed(job: Job, config: EmbedConfig) -> EmbedSummary:
    """Embed and compress the parts that are missing, and return the fuzzy index's size."""
    index = Index(job.workspace.artifacts(INDEX), config.index)
    job.inputs["index"] = index.reference
    details: dict[str, Any] = {"matcher": None, "matcher_key": None}
    if config.matcher:
        matcher, _ = resolve_matcher(job.workspace, config.matcher, config.dtype)
        index.stored_tokenizer.identity.require_same(
            matcher.tokenizer, f"the index {index.name!r}", f"the matcher {matcher.name!r}"
        )
        job.inputs["matcher"] = matcher.reference
        details = {"matcher": matcher.locator, "matcher_key": matcher.key, "dtype": config.dtype}
        built = staged.build(job, config, index, matcher)
    else:
        built = light.build(job, config, index)

    positions = sum(part.summary.positions for part in built.parts)
    details |= {"positions": positions, "index_version": index.text_version, "fraction": config.fraction}
    details["quantiser"] = built.purpose
    manifest = job.save_artifact(FUZZY_INDEX, index.name, [*built.trained, *built.parts], details)
    job.metric("positions", value=positions)
    job.metric("bytes", value=manifest.size_in_bytes)
    return EmbedSummary(positions, manifest.size_in_bytes, len(built.parts), job.reused("compress"), manifest.version)
