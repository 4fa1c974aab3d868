"""`index` and `compact`: build the exact index of a corpus, and merge its shards."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.index.config import CompactConfig, IndexConfig
from spanwise.workflows.spec import Reference, Workflow

INDEX = ArtifactKind("index")

_COMPACTED = [Reference(INDEX, ["index"])]

SPEC = (
    Workflow(
        "index",
        IndexConfig,
        run="run:index",
        subject="Index",
        findings="findings:built",
        artifacts=[INDEX],
        makes=[Reference(INDEX)],
    ),
    Workflow(
        "compact",
        CompactConfig,
        run="compact:compact",
        subject="Index",
        findings="findings:compacted",
        needs=_COMPACTED,
        makes=_COMPACTED,
    ),
)
