"""`finetune`, and the trials that `style` runs too."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.finetune.config import FinetuneConfig
from spanwise.workflows.finetune.tables import FINETUNE_COMPARISON, FINETUNE_PREDICTIONS, FINETUNE_SCORES
from spanwise.workflows.spec import Workflow

ADAPTER = ArtifactKind("adapter")

SPEC = Workflow(
    "finetune",
    FinetuneConfig,
    run="run:finetune",
    view="view:show",
    tables=[FINETUNE_SCORES, FINETUNE_PREDICTIONS, FINETUNE_COMPARISON],
    headline=FINETUNE_COMPARISON,
    artifacts=[ADAPTER],
)
