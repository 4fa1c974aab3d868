"""`index`: build the exact index of a corpus."""

from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.index.config import IndexConfig
from spanwise.workflows.spec import Reference, Workflow

INDEX = ArtifactKind("index")

SPEC = Workflow("index", IndexConfig, run="run:index", view="view:show", artifacts=[INDEX], makes=[Reference(INDEX)])
