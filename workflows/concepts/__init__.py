"""`concepts`: fit a detector for each concept, score it on the test split, and save it."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.concepts import tables
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.spec import Pairing, Reference, Workflow, tables_in

DETECTOR = ArtifactKind("detector")

SPEC = Workflow(
    "concepts",
    ConceptsConfig,
    run="run:concepts",
    view="view:show",
    subject="SuperActivators",
    findings="findings:findings",
    figures=["detectors"],
    pairings=[
        Pairing(
            "share right",
            tables.CONCEPT_PREDICTIONS,
            "detected = label",
            ["document", "concept"],
            ["vector", "detector"],
            block="document",
        )
    ],
    tables=tables_in(tables),
    headline=tables.CONCEPT_AVERAGES,
    evidence="view:evidence",
    artifacts=[DETECTOR],
    needs=[Reference(DETECTOR, ["transfer"])],
    makes=[Reference(DETECTOR)],
)
