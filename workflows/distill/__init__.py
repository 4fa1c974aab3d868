"""`distill`: train a small matcher to rank positions as a language model does."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.distill.config import DistillConfig
from spanwise.workflows.spec import Reference, Workflow

MATCHER = ArtifactKind("matcher")

SPEC = Workflow(
    "distill",
    DistillConfig,
    run="run:distill",
    subject="Matcher",
    findings="findings:findings",
    artifacts=[MATCHER],
    makes=[Reference(MATCHER)],
)
