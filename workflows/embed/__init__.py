"""`embed`: add a fuzzy index to an index."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.distill import MATCHER
from spanwise.workflows.embed.config import EmbedConfig
from spanwise.workflows.index import INDEX
from spanwise.workflows.spec import Reference, Workflow

FUZZY_INDEX = ArtifactKind("fuzzy", format_version=2, extends=INDEX)

SPEC = Workflow(
    "embed",
    EmbedConfig,
    run="run:embed",
    subject="Fuzzy index",
    findings="findings:findings",
    artifacts=[FUZZY_INDEX],
    needs=[Reference(INDEX, ["index"]), Reference(MATCHER, ["matcher"])],
    makes=[
        Reference(FUZZY_INDEX, ["index", "matcher"]),
        Reference(FUZZY_INDEX, ["index"], when=lambda step: not step.get("matcher")),
    ],
)
