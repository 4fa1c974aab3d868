"""`agreement`: GIM's spans against a model's attributions."""

from spanwise.workflows.agreement.config import AgreementConfig
from spanwise.workflows.agreement.tables import AGREEMENT_POSITIONS, AGREEMENT_SCORES, ATTRIBUTIONS
from spanwise.workflows.distill import MATCHER
from spanwise.workflows.spec import Pairing, Reference, Workflow

SPEC = Workflow(
    "agreement",
    AgreementConfig,
    run="run:agreement",
    view="view:show",
    subject="GIM attribution",
    findings="findings:findings",
    figures=["match-lengths"],
    pairings=[
        Pairing("GIM's spans", AGREEMENT_POSITIONS, "gim", ["dataset", "document", "position"], ["measure", "scope"])
    ],
    tables=[AGREEMENT_SCORES, AGREEMENT_POSITIONS, ATTRIBUTIONS],
    headline=AGREEMENT_SCORES,
    needs=[Reference(MATCHER, ["matcher"])],
)
