"""`style`: kernels as a fingerprint of style."""

from spanwise.workflows.spec import Pairing, Workflow
from spanwise.workflows.style.config import StyleConfig
from spanwise.workflows.style.tables import STYLE_CLUSTERS, STYLE_GRADIENTS, STYLE_KERNELS, STYLE_PROFILES, STYLE_SCORES

SPEC = Workflow(
    "style",
    StyleConfig,
    run="run:style",
    view="view:show",
    subject="TWiKers style",
    findings="findings:findings",
    figures=["scores", "clusters"],
    pairings=[
        Pairing("nearest right", STYLE_CLUSTERS, "nearest_label = label", ["text", "part"], ["features"], block="text")
    ],
    tables=[STYLE_SCORES, STYLE_CLUSTERS, STYLE_PROFILES, STYLE_KERNELS, STYLE_GRADIENTS],
    headline=STYLE_SCORES,
)
