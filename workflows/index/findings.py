"""What a run of `index` or `compact` made."""

from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding
from spanwise.workflows.index.tables import CompactSummary, IndexSummary


def built(run: StoredRun) -> list[Finding]:
    """Return the index's version and size."""
    index = run.summary_as(IndexSummary)
    text = f"{counted(index.tokens, 'token')} in {counted(index.documents, 'document')}"
    size = f"{counted(index.shards, 'shard')} ({index.shards_reused} reused), {index.bytes / 1e6:,.1f} MB"
    return [Finding("", f"{run.record.name}@{index.version}: {text}, {size}.")]


def compacted(run: StoredRun) -> list[Finding]:
    """Return the new version, and how many shards it has."""
    index = run.summary_as(CompactSummary)
    shards = f"{counted(index.shards, 'shard')} in place of {index.shards_before:,}"
    return [Finding("", f"{run.record.name}@{index.version}: {shards}, {index.bytes / 1e6:,.1f} MB.")]
