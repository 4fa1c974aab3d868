"""The checks that run on a node. None raises: whatever goes wrong is a finding."""

import os
import platform
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.filesystem.cache import cache_folder, cache_limit
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.filesystem.location import Location
from spanwise.tasks.models.devices import working_gpus
from spanwise.tasks.models.pretrained import pin

Status = Literal["ok", "warning", "error"]

_SHOWN = ("python", "ray", "torch", "transformers")


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class Expected:
    """What the driver has, and each node should.

    probe: a file that the driver has just written to the workspace.
    """

    requirements: Sequence[str]
    versions: Mapping[str, str]
    probe: Location | None
    models: Sequence[str]


def requirements() -> list[str]:
    """Return the packages that Spanwise needs, each with its range of versions."""
    return [line for line in metadata.requires("spanwise") or () if "extra ==" not in line]


def installed_versions(wanted: Sequence[str]) -> dict[str, str]:
    """Return the version of Python, and of each of the `wanted` packages that is installed."""
    installed = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in (Requirement(line).name for line in wanted):
        with suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(name)
    return installed


def examine(expected: Expected, gpus: int | None) -> list[Finding]:
    """Return what this node has and lacks. gpus: how many Ray counts on it, or None without Ray."""
    checks: dict[str, Callable[[], tuple[Status, str, str]]] = {
        "packages": partial(_packages, expected),
        "GPUs": partial(_gpus, gpus),
        "cache": _cache,
    }
    if expected.probe:
        checks["workspace"] = partial(_workspace, expected.probe)
    checks |= {f"model {model}": partial(_model, model) for model in expected.models}
    return [attempt(name, check) for name, check in checks.items()]


def attempt(name: str, check: Callable[[], tuple[Status, str, str]]) -> Finding:
    """Return the finding of a check, which is an error if the check raises one."""
    try:
        return Finding(name, *check())
    except Exception as error:
        detail, _, remedy = redacted(str(error).strip()).partition("\n")
        return Finding(name, "error", detail, remedy if isinstance(error, SpanwiseError) else "")


def _packages(expected: Expected) -> tuple[Status, str, str]:
    installed = installed_versions(expected.requirements)
    unmet = [
        f"{wanted} is needed, and it has {installed.get(wanted.name, 'none')}"
        for wanted in map(Requirement, expected.requirements)
        if wanted.name not in installed or not wanted.specifier.contains(installed[wanted.name], prereleases=True)
    ]
    if unmet:
        return "error", "; ".join(unmet), "Install Spanwise's dependencies on this node."
    # A CPU build and a CUDA build of one release differ only after the plus sign.
    differing = [
        f"{name} {installed[name]}, but the driver has {version}"
        for name, version in expected.versions.items()
        if installed.get(name, version).partition("+")[0] != version.partition("+")[0]
    ]
    if differing:
        return "warning", "; ".join(differing), "Install the same versions everywhere, with constraints.txt."
    return "ok", ", ".join(f"{name} {installed[name]}" for name in _SHOWN if name in installed), ""


def _gpus(counted: int | None) -> tuple[Status, str, str]:
    working = working_gpus()
    if counted is None and not working and shutil.which("nvidia-smi"):
        return "warning", "there is an NVIDIA driver, but torch sees no GPU", "Install a CUDA build of torch."
    if len(working) < (counted or 0):
        remedy = "Install a CUDA build of torch that suits the node's driver, or pass --gpus 0."
        return "error", f"Ray counts {counted}, but torch can use {len(working)}", remedy
    return "ok", ", ".join(working) or "none", ""


def _cache() -> tuple[Status, str, str]:
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        return "error", f"{folder} cannot be written", "Set SPANWISE_CACHE to a folder that can."
    room = shutil.disk_usage(folder).free + sum(file.stat().st_size for file in Path(folder, "files").glob("*"))
    return "ok", f"{folder} has room for {room / 1e9:,.0f} GB, and a limit of {cache_limit() / 1e9:,.0f}", ""


def _workspace(probe: Location) -> tuple[Status, str, str]:
    if not probe.is_file():
        return "error", "it does not see what the driver wrote", "Use a folder that every node shares, or s3://."
    (probe.parent / secrets.token_hex(4)).write_bytes(b"")
    return "ok", "it can be read and written", ""


def _model(reference: str) -> tuple[Status, str, str]:
    model = pin(reference, "float32")[0]
    return "ok", f"version {model.version[:12]}, with {model.weights_bytes() / 1e9:,.2f} GB of weights", ""
