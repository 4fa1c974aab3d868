"""What a package needs to declare a workflow. It imports neither torch nor Ray, since `--help` loads every spec.

What the workflow needs while it runs is in `spanwise.extension.running`.
"""

from spanwise.storage.errors import InputError
from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table, describe
from spanwise.storage.workspace.artifacts import ArtifactKind
from spanwise.workflows.config import Paths, WorkflowConfig
from spanwise.workflows.index import INDEX
from spanwise.workflows.settings import TextsConfig
from spanwise.workflows.spec import Pairing, Reference, Workflow

__all__ = [
    "BOOL",
    "FLOAT",
    "INDEX",
    "INT",
    "TEXT",
    "ArtifactKind",
    "InputError",
    "Pairing",
    "Paths",
    "Reference",
    "Table",
    "TextsConfig",
    "Workflow",
    "WorkflowConfig",
    "describe",
]
