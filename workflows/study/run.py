"""`run`: check a study, rehearse it, or run it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spanwise.storage.errors import WorkLeft
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.results.history import read_runs
from spanwise.storage.results.tables import STUDY_STEPS
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.engine.config import WorkflowConfig
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.result import Run
from spanwise.workflows.managing import StudyConfig
from spanwise.workflows.registry import COMMANDS
from spanwise.workflows.study.plan import Step, Study, read_study
from spanwise.workflows.study.steps import Outcome, run_steps
from spanwise.workflows.submit.shipping import any_subject


@dataclass(frozen=True)
class Prospect:
    step: str
    workflow: str
    needs: tuple[str, ...]
    status: str  # `valid` after a check; `done`, `to do` or `waiting` after a dry run.
    left: str = ""


@dataclass(frozen=True)
class Outlook:
    """A study that was not run."""

    name: str
    steps: list[Prospect]


def run(config: StudyConfig) -> Run | Outlook:
    study, workspace = read_study(config.study, config.set).only(config.only), Workspace.at(config.workspace)
    if config.check:
        return Outlook(
            study.name, [Prospect(name, step.command, step.needs, "valid") for name, step in study.steps.items()]
        )

    def require(path: str, is_data: bool) -> str:
        if is_data:
            find_files([any_subject(path)], workspace.root)
        return path

    study.relocated(require)
    return _rehearse(study, config, workspace) if config.dry_run else run_study(study, config, config.parallel)


def run_study(study: Study, config: WorkflowConfig, parallel: int) -> Run:
    job = Job("run", config)
    with job.running(study.name):
        address = job.cluster().address
        with job.clock.stage("steps"):
            outcomes = run_steps(study, _shared(config, job.workspace), address, parallel)
        rows = [
            {"step": name, "workflow": study.steps[name].command, "status": own.status, "seconds": own.seconds}
            | {
                "step_run_id": own.result.get("run_id") or _unfinished(job, study.steps[name], own),
                "error": own.error and redacted(own.error),
            }
            for name, own in outcomes.items()
        ]
        job.publish(STUDY_STEPS, rows)
        job.summary |= {"steps": rows, "failed": [name for name, own in outcomes.items() if own.exit_code != 0]}
        if job.summary["failed"]:
            job.summary["exit_code"] = 2 if any(own.exit_code == 2 for own in outcomes.values()) else 1
            job.warn(f"these steps did not finish: {', '.join(job.summary['failed'])}. Run again to go on.")
        job.metric("unfinished_steps", value=len(job.summary["failed"]))
        for name, own in outcomes.items():
            job.metric("step_seconds", name, value=own.seconds)
    return job.result()


def _unfinished(job: Job, step: Step, outcome: Outcome) -> str | None:
    """Find the run of a step that failed, and so printed no id."""
    later = [run for run in read_runs(job.workspace) if run.run_id[:15] >= job.run_id[:15]] if outcome.exit_code else []
    own = [run for run in later if (run.workflow, run.config.get("name")) == (step.command, step.values.get("name"))]
    return next((run.run_id for run in own if run.status != "finished"), None)


def _shared(config: WorkflowConfig, workspace: Workspace) -> Mapping[str, Any]:
    return {"workspace": workspace.root.uri} | ({"workers": config.workers} if config.workers else {})


def _rehearse(study: Study, config: StudyConfig, workspace: Workspace) -> Outlook:
    """Run each step for real, with its writes discarded, as far as its first unit that is missing."""
    results, prospects = dict[str, Any](), []
    for name, step in study.steps.items():
        status, left = "waiting", f"whatever {', '.join(need for need in step.needs if need not in results)} changes"
        if {*step.needs} <= results.keys():
            values = {**_shared(config, workspace), "address": config.address, **step.resolved(results)}
            try:
                with workspace.root.rehearsal():
                    results[name] = COMMANDS[step.command].run(values).as_json()
                status, left = "done", ""
            except WorkLeft as work:
                status, left = "to do", str(work)
        prospects.append(Prospect(name, step.command, step.needs, status, left))
    return Outlook(study.name, prospects)
