"""An adapter in the caller's own process."""

import os

from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.twikers.finetune.adapter import Adapter
from spanwise.workflows.finetune import ADAPTER


def load_adapter(name: str, workspace: str | os.PathLike[str] | None = None) -> Adapter:
    """Load the adapter `name`, or `name@version`, with its base model. It needs no Ray."""
    return Adapter(Workspace.at(workspace).artifacts(ADAPTER).open(name).require_valid())
