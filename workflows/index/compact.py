"""`compact`: merge an index's shards."""

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.ngram import tiers
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.units import units_of
from spanwise.workflows.engine.job import Job
from spanwise.workflows.index import INDEX
from spanwise.workflows.index.config import CompactConfig
from spanwise.workflows.index.merging import merge_shards
from spanwise.workflows.index.tables import CompactSummary


def compact(job: Job, config: CompactConfig) -> CompactSummary:
    """Merge neighbouring shards, which moves no position, and point the name to the result."""
    indices = job.workspace.artifacts(INDEX)
    before = indices.open(config.index)
    name = before.name
    if before.version != indices.current_version(name):
        raise InputError(f"{before.reference} is not the current version.\nRun `spanwise compact {name}`.")
    index = Index(indices, before.reference)

    job.start(name)
    job.inputs["index"] = before.reference
    runs = tiers.cut(
        map(units_of, before.parts), lambda units: sum(unit.summary.size for unit in units), config.largest_shard
    )
    merged = [[unit for units in run for unit in units] for run in runs]
    shards = merge_shards(job, name, merged, index.stored_tokenizer, config.unit_tokens)
    if indices.current_version(name) != before.version:
        raise InputError(f"the index {name!r} got a new version meanwhile, which is kept.\nRun `compact` again.")
    after = job.save_artifact(INDEX, name, shards, before.details | {"content_version": before.content_version})
    sizes = {"shards_before": len(before.parts), "shards": len(shards), "bytes": after.size_in_bytes}
    for metric, value in sizes.items():
        job.metric(metric, value=value)
    return CompactSummary(**sizes, version=after.version)
