"""`report`: a run's findings, or the differences between two runs, as one page."""

from spanwise.workflows.report.config import ReportConfig
from spanwise.workflows.spec import Command

SPEC = Command("report", ReportConfig, run="run:report", view="view:show")
