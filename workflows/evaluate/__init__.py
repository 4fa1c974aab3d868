"""`evaluate`: score next-token prediction, with a gate that it may fit first."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.distill import MATCHER
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.evaluate.config import DEFAULT_GATE, EvaluateConfig
from spanwise.workflows.evaluate.tables import LM_ABLATIONS, LM_MATCH_LENGTHS, LM_SCORES, LM_SOURCES, PREDICTIONS
from spanwise.workflows.index import INDEX
from spanwise.workflows.spec import Pairing, Reference, Workflow

GATE = ArtifactKind("gate", format_version=2)

SPEC = Workflow(
    "evaluate",
    EvaluateConfig,
    run="run:evaluate",
    view="view:show",
    subject="GIM prediction",
    findings="findings:findings",
    figures=["accuracy_by_method"],
    pairings=[
        Pairing(
            "accuracy",
            PREDICTIONS,
            "correct",
            items=["document", "position", "target"],
            groups=["dataset", "method", "context_length", "threshold"],
            settings=["context_length", "threshold"],
            block="document, position // 128",
        )
    ],
    tables=[LM_SCORES, LM_MATCH_LENGTHS, LM_SOURCES, LM_ABLATIONS, PREDICTIONS],
    headline=LM_SCORES,
    evidence="view:evidence",
    artifacts=[GATE],
    needs=[
        Reference(INDEX, ["index"]),
        Reference(MATCHER, ["matcher"]),
        Reference(FUZZY_INDEX, ["index", "matcher"]),
        Reference(FUZZY_INDEX, ["index"]),
        Reference(GATE, ["gate"], when=lambda step: not step.get("fit_gate")),
    ],
    makes=[Reference(GATE, ["gate"], DEFAULT_GATE, when=lambda step: bool(step.get("fit_gate")))],
)
