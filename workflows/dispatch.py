"""Running a command with the settings that a user gave."""

import logging
from collections.abc import Mapping
from typing import Any

from spanwise.storage.results import tracker
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.registry import find_command
from spanwise.workflows.spec import Command, Workflow

log = logging.getLogger(__name__)


def run_command(command: Command, values: Mapping[str, Any]) -> Any:
    """Check the settings, run the command, and return its result. A workflow's is its `Run`, or its `Plan`."""
    config = command.config.parse(values)
    if not isinstance(command, Workflow):
        return command.load(command.run)(config)
    assert isinstance(config, WorkflowConfig)
    if config.dry_run:
        from spanwise.workflows.engine.dry_run import PlanningJob

        return PlanningJob(command.name, config).plan(command.load(command.run))
    tracker.start()
    from spanwise.workflows.engine.job import Job

    run = Job(command.name, config).run(command.load(command.run))
    if config.wants_report:
        page = run_command(find_command("report"), {"run": run.run_id, "workspace": run.workspace})
        log.info("The report: %s", page.path)
    return run
