"""Running a study's steps. Each that runs beside others is a driver of its own, so one's crash is no other's."""

import json
import logging
import math
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.readers.settings import as_yaml
from spanwise.storage.results.history import read_runs
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.rows import Row
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.result import Run
from spanwise.workflows.engine.scheduler import in_process_limit
from spanwise.workflows.study.plan import Step, Study
from spanwise.workflows.study.tables import STUDY_STEPS, StudySummary

Values = Mapping[str, Any]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepResult:
    """`exit_code` is None for a step that was skipped. `result` is what its command prints with `--json`."""

    exit_code: int | None
    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0

    @property
    def status(self) -> str:
        """`finished`, `failed` or `skipped`."""
        return {0: "finished", None: "skipped"}.get(self.exit_code, "failed")


Callback = Callable[[Step, StepResult], None]


def run_steps(
    study: Study, shared: Values, address: str, parallel: int, after: Callback | None = None
) -> dict[str, StepResult]:
    """Return each step's outcome, by its name.

    A step that fails stops only those that need it. shared: settings for every step. after: called as each ends.
    """
    outcomes: dict[str, StepResult] = {}
    running: dict[Future[StepResult], str] = {}
    drivers: list[Popen[str]] = []

    def ended(step: Step, outcome: StepResult) -> None:
        outcomes[step.name] = outcome
        detail = f": {outcome.error}" if outcome.error else f" in {outcome.seconds:.0f} s"
        log.info("[%s] %s%s", step.name, outcome.status, detail)
        if after:
            after(step, outcome)

    with ThreadPoolExecutor(parallel) as threads:
        try:
            while waiting := [step for name, step in study.steps.items() if name not in outcomes]:
                ready = [step for step in waiting if step.name not in running.values() and {*step.needs} <= {*outcomes}]
                if not ready or len(running) == parallel:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        ended(study.steps[running.pop(future)], future.result())
                    continue
                step = ready[0]
                if unfinished := [name for name in step.needs if outcomes[name].exit_code != 0]:
                    ended(step, StepResult(None, error=f"it needs {', '.join(unfinished)}"))
                    continue
                log.info("[%s] %s", step.name, step.command)
                results = {name: each.result for name, each in outcomes.items()}
                if parallel == 1:
                    ended(step, _attempt(_run_in_process, step, shared, results))
                else:
                    in_subprocess = partial(_run_in_subprocess, address, drivers)
                    running[threads.submit(_attempt, in_subprocess, step, shared, results)] = step.name
        finally:
            for driver in drivers:
                driver.terminate()
    return {name: outcomes[name] for name in study.steps}


def _attempt(run: Callable[[Step, Values], StepResult], step: Step, shared: Values, results: Values) -> StepResult:
    started = time.monotonic()
    try:
        outcome = run(step, {**shared, **step.resolved(results)})
    except (SpanwiseError, OSError) as error:
        outcome = StepResult(1 + isinstance(error, InputError), error=str(error))
    except Exception:
        outcome = StepResult(1, error=traceback.format_exc())
    return replace(outcome, seconds=time.monotonic() - started)


def _run_in_process(step: Step, values: Values) -> StepResult:
    run = run_command(step.workflow, values)
    return StepResult(run.exit_code, run.as_json(), None if run.ok else run.warnings[-1])


def _run_in_subprocess(address: str, drivers: list[Popen[str]], step: Step, values: Values) -> StepResult:
    lines: list[str] = []
    with tempfile.TemporaryDirectory() as folder, Path(folder, "result.json").open("w+") as printed:
        Path(folder, "step.yaml").write_text(as_yaml(values))
        command = [sys.executable, "-P", "-m", "spanwise", step.command, "--json", "--config", f"{folder}/step.yaml"]
        variables = os.environ | {"RAY_ADDRESS": address}
        with Popen(command, env=variables, errors="replace", stdout=printed, stderr=PIPE) as driver:
            drivers.append(driver)
            for line in driver.stderr or ():
                lines.append(line.rstrip())
                log.info("[%s] %s", step.name, lines[-1])
        printed.seek(0)
        result = json.loads(printed.read() or "{}")
    error = None
    if driver.returncode:
        first = max((number for number, line in enumerate(lines) if line.startswith("error: ")), default=-1)
        error = "\n".join(lines[first:]).removeprefix("error: ") if driver.returncode > 0 else "its driver was killed"
    return StepResult(driver.returncode, result, error)


def run_study(study: Study, config: WorkflowConfig, parallel: int, after: Callback | None = None) -> Run:
    """Run the steps, `parallel` at once, and return the run that records how each ended."""
    return Job("run", config).run(partial(_run_study, study, parallel, after))


def _run_study(study: Study, parallel: int, after: Callback | None, job: Job, config: WorkflowConfig) -> StudySummary:
    job.start(study.name)
    # Once Ray is connected, every unit goes to it.
    stays_in_process = parallel == 1 and not config.address and math.isinf(in_process_limit())
    address = "" if stays_in_process else job.cluster().address
    with job.clock.stage("steps"):
        outcomes = run_steps(study, shared_settings(config, job.workspace), address, parallel, after)
    rows: list[Row] = []
    for name, outcome in outcomes.items():
        step = study.steps[name]
        run_id = outcome.result.get("run_id") or _unfinished(job, step, outcome)
        about = {"step": name, "workflow": step.command, "status": outcome.status, "seconds": outcome.seconds}
        rows.append(about | {"step_run_id": run_id, "error": outcome.error and redacted(outcome.error)})
        job.metric("step_seconds", name, value=outcome.seconds)
    job.publish(STUDY_STEPS, rows)
    failed = [name for name, outcome in outcomes.items() if outcome.exit_code != 0]
    job.metric("unfinished_steps", value=len(failed))
    if not failed:
        return StudySummary(rows, failed)
    job.warn(f"these steps did not finish: {', '.join(failed)}. Run again to go on.")
    return StudySummary(rows, failed, 2 if any(outcome.exit_code == 2 for outcome in outcomes.values()) else 1)


def _unfinished(job: Job, step: Step, outcome: StepResult) -> str | None:
    """Find the run of a step that failed, and so printed no id."""
    later = [run for run in read_runs(job.results) if run.run_id[:15] >= job.run_id[:15]] if outcome.exit_code else []
    runs = [run for run in later if (run.workflow, run.config.get("name")) == (step.command, step.values.get("name"))]
    return next((run.run_id for run in runs if run.status != "finished"), None)


def shared_settings(config: WorkflowConfig, workspace: Workspace) -> Values:
    """Return the settings that a study gives to each of its steps."""
    return {"workspace": workspace.root.uri} | ({"workers": config.workers} if config.workers else {})
