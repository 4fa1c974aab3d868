"""The Ray Jobs API: sending this very code to a cluster, and following what it prints."""

import json
import logging
import math
import os
import secrets
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from spanwise.storage.errors import InputError, SpanwiseError, suggest
from spanwise.storage.filesystem.credentials import SECRET_NAMES, redacted
from spanwise.workflows.engine.connecting import FORWARDED, set_variables
from spanwise.workflows.engine.embedded import QUIET_RAY, variables

# Ray merges a job's standard output into its log, so the job prints it last, after this line.
_OUTPUT = "--- spanwise: standard output ---\n"
# Ray would kill a stopped job after 3 seconds, before it has closed its run.
_JOB_VARIABLES = {"RAY_JOB_STOP_WAIT_TIME_S": "30", **QUIET_RAY}
_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Submission:
    """`output` is what the command printed, and `result` the same as a value if it was given `--json`."""

    job_id: str
    status: str
    exit_code: int = 0
    output: str = ""

    @property
    def result(self) -> Any:
        """What the command printed, as a value; None unless it was JSON."""
        with suppress(ValueError):
            return json.loads(self.output)
        return None

    def as_json(self) -> dict[str, Any]:
        """Return what `submit` prints with `--json`."""
        printed = self.result if isinstance(self.result, dict) else {}
        return vars(self) | {"result": self.result} | ({"run_id": printed["run_id"]} if "run_id" in printed else {})


class JobsApi:
    def __init__(self, address: str | None) -> None:
        address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or ""
        if not address.startswith(("http://", "https://")):
            raise InputError(
                f"{address or 'an empty address'} is not the URL of a Ray dashboard.\n"
                "Pass --address, such as http://127.0.0.1:8265 while `ray dashboard` or `kubectl port-forward` runs."
            )
        self.address = redacted(address)
        with variables(QUIET_RAY | {"RAY_API_SERVER_ADDRESS": address}), self._answering():
            from ray.job_submission import JobSubmissionClient

            for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
                logging.getLogger(name).setLevel(logging.WARNING)
            self._client = JobSubmissionClient(address)

    def submit(self, module: str, arguments: Sequence[str], files: Mapping[str, str], about: dict[str, str]) -> str:
        """Run `python -m module` in a folder with `files`, and return the job's id. Nothing else is uploaded."""
        interpreter = shlex.quote(sys.executable)  # A cluster that shares this environment may not have it on its PATH.
        entrypoint = (
            f"python=python; [ -x {interpreter} ] && python={interpreter}; "
            """cd "$("$python" -c 'import spanwise_job as job; print(*job.__path__)')" && . ./secrets || exit 1; """
            f'out=$("$python" -P -m {module} {shlex.join(arguments)}); code=$?; '
            f'printf "%s\\n%s\\n" {shlex.quote(_OUTPUT.strip())} "$out"; exit $code'
        )
        # In a file, because Ray keeps a job's variables in its record of the job.
        hidden = set_variables([*SECRET_NAMES, "MLFLOW_TRACKING_URI"])
        files = {**files, "secrets": "".join(f"export {name}={shlex.quote(value)}\n" for name, value in hidden.items())}
        texts = {f"spanwise_job/{name}": text for name, text in (files | {"__init__.py": ""}).items()}
        texts["spanwise.dist-info/METADATA"] = metadata.distribution("spanwise").read_text("METADATA") or ""
        with tempfile.TemporaryDirectory() as temporary, self._answering():
            folder = Path(temporary)
            package = Path(__file__).parents[2]
            shutil.copytree(package, folder / "spanwise", ignore=shutil.ignore_patterns("__pycache__"))
            for name, text in texts.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(text)
            # As modules: nodes keep the code, with what Numba has compiled, from job to job. Ray would also unpack a
            # working directory anew for each node, from under the processes of any other that shares its disk.
            shown = _JOB_VARIABLES | set_variables([*FORWARDED, "MLFLOW_EXPERIMENT_NAME"])
            environment = {"py_modules": sorted(map(str, folder.iterdir())), "env_vars": shown}
            job = f"spanwise-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
            self._client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env=environment, metadata=about)
            return job

    def follow(self, job: str, show: Callable[[str], object]) -> Submission:
        """Show each line of a job's log, and return how it ended. A dashboard that is briefly away is waited for."""
        self._require(job)
        shown = 0
        last_answer = time.monotonic()
        while True:
            try:
                info = self._client.get_job_info(job)
                text = self._client.get_job_logs(job)
            except (OSError, RuntimeError) as error:
                if time.monotonic() - last_answer > _RETRY_SECONDS:
                    remedy = f"The job may still run: `spanwise jobs --follow {job}` looks again."
                    raise SpanwiseError(f"{self.address} has stopped answering ({error}).\n{remedy}") from None
            else:
                log, _, output = text.rpartition(_OUTPUT) if _OUTPUT in text else (text, "", "")
                lines = log.split("\n")[:-1]
                last_answer = time.monotonic()
                for line in lines[shown:]:
                    if "job_manager.py" not in line and not line.startswith("Running entrypoint"):
                        show(line)
                shown = max(shown, len(lines))
                if info.status.is_terminal():
                    status = str(info.status.value).lower()
                    code = 0 if status == "succeeded" else 2 if info.driver_exit_code == 2 else 1
                    if status == "failed" and _OUTPUT not in text:
                        show(str(info.message).partition("\n")[0])
                    return Submission(job, status, code, output.strip("\n"))
            time.sleep(min(0.5 + shown / 500, 20))  # Each look fetches the whole log.

    def listed(self) -> list[dict[str, Any]]:
        """Return the jobs, newest first."""
        with self._answering():
            jobs = [job for job in self._client.list_jobs() if job.submission_id]
        jobs.sort(key=lambda job: -(job.start_time or math.inf))  # One that has only just been sent has no time yet.
        return list(map(_described, jobs))

    def stop(self, job: str) -> None:
        """Ask a job to stop."""
        self._require(job)
        with self._answering():
            self._client.stop_job(job)

    def _require(self, job: str) -> None:
        if job not in (known := [each["job_id"] for each in self.listed()]):
            hint = suggest(job, known[:20]) if known else "It has none."
            raise InputError(f"the cluster at {self.address} has no job {job!r}.\n{hint}")

    @contextmanager
    def _answering(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"the cluster at {self.address} refuses this client.\n"
                "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to its token."
            ) from None
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"no Ray dashboard answers at {self.address} ({error}).\nCheck the URL, and that its port is forwarded."
            ) from None


def _described(job: Any) -> dict[str, Any]:
    about = job.metadata or {}
    return {
        "job_id": job.submission_id,
        "status": str(job.status.value).lower(),
        "exit_code": job.driver_exit_code,
        "started_at": job.start_time and datetime.fromtimestamp(job.start_time / 1000, UTC).replace(tzinfo=None),
        "command": about.get("command") or job.entrypoint,
        "workspace": about.get("workspace"),
    }
