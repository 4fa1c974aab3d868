"""`export`, which runs in this process."""

from dataclasses import dataclass

from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.twikers.finetune.merging import export_merged
from spanwise.tasks.twikers.finetune.stored import StoredAdapter
from spanwise.workflows.export.config import ExportConfig
from spanwise.workflows.finetune import ADAPTER


@dataclass(frozen=True)
class Export:
    adapter: str
    model: str
    dtype: str
    path: str


def export(config: ExportConfig) -> Export:
    """Write the merged model, and return what it was made of."""
    manifest = Workspace.at(config.workspace).artifacts(ADAPTER).open(config.adapter).require_valid()
    adapter = StoredAdapter.of(manifest, config.dtype)
    path = export_merged(adapter, config.folder)
    return Export(adapter.reference, adapter.base.reference, adapter.base.dtype, str(path))
