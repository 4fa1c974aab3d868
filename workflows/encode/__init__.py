"""`encode`: from a lab's own files to voxel scores, brain maps and a saved model."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.distill import MATCHER
from spanwise.workflows.encode import tables
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.spec import Pairing, Reference, Workflow, tables_in

ENCODING_MODEL = ArtifactKind("encoding")

SPEC = Workflow(
    "encode",
    EncodeConfig,
    run="run:encode",
    view="view:show",
    subject="GIM and fMRI",
    findings="findings:findings",
    figures=["group", "slices", "mean_r"],
    pairings=[
        Pairing(
            "mean r",
            tables.VOXEL_SCORES,
            "r",
            ["subject", "story", "voxel"],
            ["model"],
            ["model"],
            block="subject, story",
        )
    ],
    tables=tables_in(tables),
    headline=tables.ENCODING_SCORES,
    evidence="view:evidence",
    artifacts=[ENCODING_MODEL],
    needs=[Reference(MATCHER, ["matcher"]), Reference(DETECTOR, ["detector"])],
)
