"""`submit` and `jobs`: commands as Ray jobs."""

import json
import logging
import secrets
import shlex

import pyarrow as pa

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.readers.settings import as_yaml
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.command_line import Invocation, parse_words
from spanwise.workflows.engine.jobs_api import JobsApi, Submission
from spanwise.workflows.settings import HostedConfig
from spanwise.workflows.study.config import StudyConfig
from spanwise.workflows.study.plan import read_study
from spanwise.workflows.submit.config import JobsConfig, SubmitConfig
from spanwise.workflows.submit.shipping import Shipment

_CHECK = "(checking what the nodes can reach)"
JOB_COLUMNS = ("job_id", "status", "exit_code", "started_at", "command", "workspace")

log = logging.getLogger(__name__)


def submit(config: SubmitConfig) -> Submission:
    """Send a command to a cluster, and return its job: ended, unless it is detached."""
    typed = parse_words(config.command)
    if typed.command.local:
        raise InputError(f"{typed.command.name} is for this machine.\nRun it without `submit`.")
    workspace = Workspace.at(typed.values.get("workspace") or config.workspace)
    shipment = Shipment(workspace, config.ship_mb * 1e6)
    files = _job_files(typed, shipment)
    api = JobsApi(config.address)
    _check_reach(api, workspace, shipment.shared)
    if copied := shipment.send():
        log.info("Copied %d local files to %s", copied, workspace.inputs)

    about = {"command": redacted(shlex.join(config.command))[:1000], "workspace": workspace.root.uri}
    arguments = [typed.command.name, "--config", "settings.yaml", *["--json"] * typed.as_json]
    job = api.submit("spanwise", arguments, files, about)
    log.info("Submitted %s", job)
    return Submission(job, "submitted") if config.detach else _follow(api, job)


def jobs(config: JobsConfig) -> pa.Table | Submission:
    """Return the cluster's jobs, or the one that was followed or stopped."""
    api = JobsApi(config.address)
    if config.stop:
        api.stop(config.stop)
        return Submission(config.stop, api.follow(config.stop, lambda _: None).status)
    if config.follow:
        return _follow(api, config.follow)
    listed = [job for job in api.listed() if job["command"] != _CHECK]
    return pa.table({name: [job[name] for job in listed] for name in JOB_COLUMNS})


def _job_files(typed: Invocation, shipment: Shipment) -> dict[str, str]:
    """The settings are checked here, so a mistake costs no job."""
    config = typed.command.config.parse(typed.values)
    files = {}
    if local := [key for key in config.outputs if not (getattr(config, key, None) or "s3://").startswith("s3://")]:
        raise InputError(f"--{local[0]} would be written on the cluster's head, and lost.\nPass a path on s3://.")
    if isinstance(config, StudyConfig):
        files["study.yaml"] = as_yaml(read_study(config.study, config.set).only(config.only).relocated(shipment.place))
        values = config.model_dump(exclude_unset=True, exclude={"set", "only"}) | {"study": "study.yaml"}
    else:
        values = config.relocated(shipment.place)
    address = "auto" if isinstance(config, HostedConfig) else None  # A workflow finds its cluster by itself.
    return files | {"settings.yaml": as_yaml(values | {"workspace": shipment.workspace.root.uri, "address": address})}


def _check_reach(api: JobsApi, workspace: Workspace, shared: list[str]) -> None:
    """A fresh file tells this workspace from a folder of the same name on each node's own disk."""
    folder = workspace.scratch(f"reach-{secrets.token_hex(4)}")
    (probe := folder / "probe").write_bytes(b"")
    try:
        job = api.submit("spanwise.workflows.engine.reach", [probe.uri, *shared], {}, {"command": _CHECK})
        lines: list[str] = []
        ended = api.follow(job, lines.append)
    finally:
        folder.remove()
    if ended.exit_code:
        last = "\n".join(lines[-15:])
        raise SpanwiseError(f"the cluster cannot run Spanwise:\n{last}\nInstall its dependencies on every node.")
    problems = json.loads(ended.output.rpartition("\n")[2])
    if probe.uri in problems:
        raise InputError(
            f"the workspace {workspace.root} is not one that every node can reach: {problems[probe.uri]}.\n"
            "Pass a --workspace on s3://, or in a folder that this machine and all the nodes share."
        )
    for path, problem in problems.items():
        raise InputError(
            f"{path} is not shipped, and {problem}.\n"
            "Put data on s3:// or raise --ship-mb; put a model on the hub, or in a folder that every node has."
        )


def _follow(api: JobsApi, job: str) -> Submission:
    try:
        return api.follow(job, lambda line: log.info("%s", line))
    except KeyboardInterrupt:
        command = f"`spanwise jobs --address {api.address}`"
        remedy = f"{command} with --follow {job} goes on watching, and with --stop ends it."
        raise SpanwiseError(f"no longer following {job}, which is still running.\n{remedy}") from None
