"""`export`: an adapter merged into its model."""

from spanwise.workflows.export.config import ExportConfig
from spanwise.workflows.spec import Command

SPEC = Command("export", ExportConfig, run="run:export", view="view:show", local=True)
