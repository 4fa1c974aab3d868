"""An adapter in the caller's own process."""

import os

from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.twikers.finetune import adapter
from spanwise.workflows.finetune import ADAPTER


class Adapter(adapter.Adapter):
    """A workspace's fine-tuned model, as `load_adapter` returns it.

    `model` is the peft model with its additions, and `labels` names its head's outputs.
    """

    def __init__(self, workspace: Workspace, name: str) -> None:
        super().__init__(workspace.artifacts(ADAPTER).open(name).require_valid())


def load_adapter(name: str, workspace: str | os.PathLike[str] | None = None) -> Adapter:
    """Load the adapter `name`, or `name@version`, with its base model. It needs no Ray."""
    return Adapter(Workspace.at(workspace), name)
