"""`doctor`: run the checks on this machine, or on every node of a cluster."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.doctor import checks
from spanwise.workflows.doctor.checks import Expected, Finding, Status
from spanwise.workflows.doctor.config import DoctorConfig
from spanwise.workflows.engine.autoscaler import is_autoscaling
from spanwise.workflows.engine.cluster import Cluster, result_of
from spanwise.workflows.engine.connecting import check_address, connect
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.waiting import NodeWatch

# A check reserves nothing, so that a busy node answers too, and Ray would then hide the node's GPUs from it.
_SHOW_GPUS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}

_LOST = Finding("node", "warning", "it was lost during the check, as an idle one may be", "Run `doctor` again.")


@dataclass(frozen=True)
class Node:
    """`node` is Ray's id of it, or `driver`."""

    node: str
    host: str
    findings: list[Finding]


@dataclass(frozen=True)
class Diagnosis:
    """`ok` is false if any finding is an error."""

    ok: bool
    nodes: list[Node]


def doctor(config: DoctorConfig) -> Diagnosis:
    """Return the findings of the driver, and of each node."""
    check_address(config.address)
    workspace = Workspace.at(config.workspace)
    with ExitStack() as stack:
        probe = workspace.scratch(f"doctor-{secrets.token_hex(4)}") / "probe"
        written = checks.attempt("workspace", partial(_write_probe, workspace, probe, stack))
        wanted = checks.requirements()
        expected = Expected(wanted, checks.installed_versions(wanted), None, config.models)
        nodes = [Node("driver", socket.gethostname(), [*checks.examine(expected, None), written])]
        if config.address or os.environ.get("RAY_ADDRESS"):
            cluster = stack.enter_context(connect(config.address))
            if config.start_nodes:
                _start_nodes(cluster)
            nodes[0].findings.append(_cluster_finding(cluster))
            nodes += _examine_nodes(cluster, replace(expected, probe=probe if written.status == "ok" else None))
    return Diagnosis(all(finding.status != "error" for node in nodes for finding in node.findings), nodes)


def _write_probe(workspace: Workspace, probe: Location, stack: ExitStack) -> tuple[Status, str, str]:
    made = probe.parent if workspace.root.is_folder() or not probe.is_local else workspace.root
    probe.write_bytes(b"")
    stack.callback(made.remove)
    return "ok", f"{workspace.root} can be written", ""


def _start_nodes(cluster: Cluster) -> None:
    for reservation in [each for each in (Reservation(), Reservation(gpus=1)) if cluster.could_fit(each)]:
        NodeWatch(cluster, reservation).wait_for_room()


def _cluster_finding(cluster: Cluster) -> Finding:
    size = f"{cluster.capacity('CPU'):g} CPUs and {cluster.capacity('GPU'):g} GPUs"
    if cluster.capacity("CPU"):
        return Finding("cluster", "ok", f"{size}, and {'an' if is_autoscaling() else 'no'} autoscaler")
    if is_autoscaling():
        return Finding("cluster", "warning", "no worker is up, so none was checked", "Pass --start-nodes.")
    return Finding("cluster", "error", f"{size}, and no autoscaler", "Add a node, or turn on autoscaler version 2.")


def _examine_nodes(cluster: Cluster, expected: Expected) -> Iterator[Node]:
    variables = (cluster.runtime_env or {}).get("env_vars", {}) | _SHOW_GPUS
    references = {}
    for node, resources in cluster.nodes().items():
        options = cluster.on_node(node) | {"runtime_env": {"env_vars": variables}, "max_retries": 0}
        references[node] = cluster.start(partial(checks.examine, expected, int(resources.get("GPU", 0))), **options)
    hosts = {node: cluster.host_of(node) for node in references}
    for node, reference in references.items():
        try:
            findings = result_of(reference, lost=[_LOST])
        except Exception as error:  # Most likely, it could not even import the checks.
            detail = str(error).strip().rpartition("\n")[2]
            findings = [Finding("packages", "error", detail, "Install Spanwise and its dependencies on this node.")]
        yield Node(node, hosts[node], findings)
