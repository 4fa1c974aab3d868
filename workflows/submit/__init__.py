"""`submit` and `jobs`: commands as Ray jobs."""

from spanwise.workflows.spec import Command
from spanwise.workflows.submit.config import JobsConfig, SubmitConfig

SPEC = (
    Command("submit", SubmitConfig, run="run:submit", view="view:show", local=True),
    Command("jobs", JobsConfig, run="run:jobs", view="view:show", local=True),
)
