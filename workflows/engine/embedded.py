"""An embedded Ray cluster that talks to nobody and leaves nothing behind.

A default head listens on the machine's outward address, and asks cloud metadata addresses where it runs even with
usage statistics off. Preventing both leans on Ray's internals, all of them in this module.
"""

import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from spanwise.workflows.engine import janitor

# Ray reads its token once in each process, so every cluster that this process starts has the same one.
_TOKEN = secrets.token_hex(32)
# Ray puts sockets about 70 bytes below its temporary folder, and a socket's path is limited to 107 (103 on macOS).
_LONGEST_TEMP_FOLDER = 16

# Set while an embedded cluster runs, for drivers that join it, whose workers would else have the head's HOME.
WORKERS_HOME = "SPANWISE_WORKERS_HOME"

QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # One report is sent even so; this is no URL, so it goes nowhere.
    "RAY_COLOR_PREFIX": "0",  # Relayed by a study or a job, a colour would show as its escape code.
    # Ray warns of these while an autoscaler starts nodes, and on a head without CPUs. `NodeWatch` says what is awaited.
    "RAY_DEDUP_LOGS_SKIP_REGEX": "tasks with infeasible resource requests|worker processes have been started",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the current folder.
}


@contextmanager
def private_environment() -> Iterator[Path]:
    """Set this process up to start a head on loopback, and yield a folder for it. Ends what was started in it."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER
    folder = Path(tempfile.mkdtemp(prefix="sw-", dir=None if is_short else "/tmp"))
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this makes the node's address 127.0.0.1.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    with _cleared(folder), variables(QUIET_RAY | private):
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader, Config

        # Ray has already read these settings if the user's program imported it first.
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()
        with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield folder


@contextmanager
def with_local_config(folder: Path) -> Iterator[None]:
    """While a head starts, show it a cluster config in its home folder, so that it does not ask a cloud for one."""
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with variables({"HOME": str(folder)}):
        yield


@contextmanager
def embedded_ray(worker_variables: Mapping[str, str]) -> Iterator[None]:
    """Start Ray on this machine, connected for the length of the block."""
    for_workers = {"env_vars": {"HOME": str(Path.home()), **worker_variables}}
    with private_environment() as folder, keeping_signal_handlers() as restore_handlers:
        import ray

        try:
            with with_local_config(folder):
                ray.init(
                    "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    runtime_env=for_workers,
                    _temp_dir=str(folder),
                )
            restore_handlers()
            with variables({WORKERS_HOME: str(Path.home())}):
                yield
        finally:
            started = _started(folder)  # Now, while the workers still descend from this process.
            try:
                ray.shutdown()
            finally:
                janitor.kill(started)


@contextmanager
def keeping_signal_handlers() -> Iterator[Callable[[], None]]:
    """Yield a function that undoes `ray.init`'s handler for SIGTERM, which would exit without closing the run.

    In a program without a handler of its own, SIGTERM raises SystemExit for the length of the block.
    """
    handler = signal.getsignal(signal.SIGTERM)

    def restore() -> None:
        _handle_sigterm(handler if handler is not signal.SIG_DFL else lambda number, _: sys.exit(128 + number))

    try:
        restore()
        yield restore
    finally:
        _handle_sigterm(handler)


def _handle_sigterm(handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _cleared(folder: Path) -> Iterator[None]:
    """End the cluster in `folder` and remove that after the block, or through a janitor if this process is killed."""
    command = [sys.executable, "-P", janitor.__file__, str(folder), str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            janitor.kill(_started(folder))
            shutil.rmtree(folder, ignore_errors=True)
            process.kill()


def _started(folder: Path) -> set[psutil.Process]:
    return janitor.cluster_processes(str(folder), psutil.Process().children())
