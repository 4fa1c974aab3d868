"""Running a study's steps. Each that runs beside others is a driver of its own, so one's crash is no other's."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.readers.settings import as_yaml
from spanwise.workflows.registry import COMMANDS
from spanwise.workflows.study.plan import Step, Study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """`exit_code` is None for a step that was skipped. `result` is what its command prints with `--json`."""

    exit_code: int | None
    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0

    @property
    def status(self) -> str:
        return {0: "finished", None: "skipped"}.get(self.exit_code, "failed")


def run_steps(study: Study, shared: Mapping[str, Any], address: str, parallel: int) -> dict[str, Outcome]:
    """A step that fails stops only those that need it. shared: settings for every step."""
    outcomes, running, drivers = dict[str, Outcome](), dict[Future[Outcome], str](), list[subprocess.Popen[str]]()
    with ThreadPoolExecutor(parallel) as threads:
        try:
            while waiting := [step for name, step in study.steps.items() if name not in outcomes]:
                ready = [step for step in waiting if step.name not in running.values() and {*step.needs} <= {*outcomes}]
                if not ready or len(running) == parallel:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        name = running.pop(future)
                        outcomes[name] = _noted(name, future.result())
                    continue
                step = ready[0]
                if lacking := [name for name in step.needs if outcomes[name].exit_code != 0]:
                    outcomes[step.name] = _noted(step.name, Outcome(None, error=f"it needs {', '.join(lacking)}"))
                    continue
                log.info("[%s] %s", step.name, step.command)
                results = {name: each.result for name, each in outcomes.items()}
                if parallel == 1:
                    outcomes[step.name] = _noted(step.name, _attempt(_here, step, shared, results))
                else:
                    future = threads.submit(_attempt, partial(_apart, address, drivers), step, shared, results)
                    running[future] = step.name
        finally:
            for driver in drivers:
                driver.terminate()
    return {name: outcomes[name] for name in study.steps}


def _attempt(
    how: Callable[[Step, Mapping[str, Any]], Outcome], step: Step, shared: Mapping[str, Any], results: Mapping[str, Any]
) -> Outcome:
    started = time.monotonic()
    try:
        outcome = how(step, {**shared, **step.resolved(results)})
    except (SpanwiseError, OSError) as error:
        outcome = Outcome(1 + isinstance(error, InputError), error=str(error))
    except Exception:
        outcome = Outcome(1, error=traceback.format_exc())
    return replace(outcome, seconds=time.monotonic() - started)


def _noted(name: str, outcome: Outcome) -> Outcome:
    log.info(
        "[%s] %s%s", name, outcome.status, f": {outcome.error}" if outcome.error else f" in {outcome.seconds:.0f} s"
    )
    return outcome


def _here(step: Step, values: Mapping[str, Any]) -> Outcome:
    run = COMMANDS[step.command].run(values)
    return Outcome(run.exit_code, run.as_json(), None if run.ok else run.warnings[-1])


def _apart(address: str, drivers: list[subprocess.Popen[str]], step: Step, values: Mapping[str, Any]) -> Outcome:
    lines = list[str]()
    with tempfile.TemporaryDirectory() as folder, Path(folder, "result.json").open("w+") as printed:
        Path(folder, "step.yaml").write_text(as_yaml(values))
        command = [sys.executable, "-P", "-m", "spanwise", step.command, "--json", "--config", f"{folder}/step.yaml"]
        options: dict[str, Any] = {"stdout": printed, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            command, env=os.environ | {"RAY_ADDRESS": address}, errors="replace", **options
        ) as driver:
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
    return Outcome(driver.returncode, result, error)
