"""`detect`: apply a saved detector to new texts or images."""

from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.detect.config import DetectConfig
from spanwise.workflows.detect.tables import DETECTION_PASSAGES, DETECTION_SCORES, DETECTIONS
from spanwise.workflows.spec import Pairing, Reference, Workflow

SPEC = Workflow(
    "detect",
    DetectConfig,
    run="run:detect",
    view="view:show",
    subject="Detection",
    findings="findings:findings",
    pairings=[Pairing("share detected", DETECTION_SCORES, "detected", ["document"], ["concept"])],
    tables=[DETECTIONS, DETECTION_SCORES, DETECTION_PASSAGES],
    evidence="view:evidence",
    needs=[Reference(DETECTOR, ["saved"])],
)
