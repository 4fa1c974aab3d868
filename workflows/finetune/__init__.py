"""`finetune`, and the trials that `style` runs too."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.finetune.config import FinetuneConfig
from spanwise.workflows.finetune.tables import FINETUNE_COMPARISON, FINETUNE_PREDICTIONS, FINETUNE_SCORES, SWEPT_COLUMNS
from spanwise.workflows.spec import Pairing, Workflow

ADAPTER = ArtifactKind("adapter")

_GROUPS = ["task", "variant", *SWEPT_COLUMNS]

SPEC = Workflow(
    "finetune",
    FinetuneConfig,
    run="run:finetune",
    view="view:show",
    subject="TWiKers fine-tuning",
    findings="findings:findings",
    figures=["differences", "loss"],
    pairings=[
        Pairing(measure, FINETUNE_PREDICTIONS, value, ["example", "text"], _GROUPS, SWEPT_COLUMNS)
        for measure, value in {"share right": "correct", "loss a token": "loss / tokens"}.items()
    ],
    tables=[FINETUNE_SCORES, FINETUNE_PREDICTIONS, FINETUNE_COMPARISON],
    headline=FINETUNE_COMPARISON,
    artifacts=[ADAPTER],
)
