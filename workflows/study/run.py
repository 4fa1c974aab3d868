"""`run`: check a study, plan it, or run it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.engine.result import Run
from spanwise.workflows.study.config import StudyConfig
from spanwise.workflows.study.plan import Study, read_study
from spanwise.workflows.study.steps import run_study, shared_settings
from spanwise.workflows.submit.shipping import any_subject


@dataclass(frozen=True)
class StepStatus:
    step: str
    workflow: str
    needs: tuple[str, ...]
    status: str  # `valid` after a check; `done`, `to do` or `waiting` after a dry run.
    left: str = ""


@dataclass(frozen=True)
class StudyPlan:
    """A study that was not run."""

    name: str
    steps: list[StepStatus]


def run(config: StudyConfig) -> Run | StudyPlan:
    """Return the study's run; or its plan, if it is only checked or planned."""
    study = read_study(config.study, config.set).only(config.only)
    workspace = Workspace.at(config.workspace)
    if config.check:
        statuses = [StepStatus(step.name, step.command, step.needs, "valid") for step in study.steps.values()]
        return StudyPlan(study.name, statuses)

    def require(path: str, is_data: bool) -> str:
        if is_data:
            find_files([any_subject(path)], workspace.root, warn=lambda _: None)  # Its step warns.
        return path

    study.relocated(require)
    return _plan(study, config, workspace) if config.dry_run else run_study(study, config, config.parallel)


def _plan(study: Study, config: StudyConfig, workspace: Workspace) -> StudyPlan:
    shared = {**shared_settings(config, workspace), "address": config.address, "dry_run": True}
    results: dict[str, Any] = {}
    statuses = []
    for name, step in study.steps.items():
        status = partial(StepStatus, name, step.command, step.needs)
        if awaited := [need for need in step.needs if need not in results]:
            statuses.append(status("waiting", f"whatever {', '.join(awaited)} changes"))
            continue
        plan = run_command(step.workflow, {**shared, **step.resolved(results)})
        statuses.append(status("to do" if plan.left else "done", plan.left))
        if plan.run:
            results[name] = plan.run.as_json()
    return StudyPlan(study.name, statuses)
