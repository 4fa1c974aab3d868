"""The MLflow UI over a workspace's embedded store, on loopback only."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

import psutil

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.results.mlflow_store import QUIET_MLFLOW, artifacts_uri, embedded_uri, server_uri
from spanwise.storage.workspace.layout import Workspace

HOST = "127.0.0.1"
_END_SECONDS = 3  # A killed process is gone at once, but stays listed where nothing reaps orphans.
_START_SECONDS = 180


@contextmanager
def serve(workspace: Workspace, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run the server, from the moment that it answers until the block ends."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"port {port} cannot be used: {reason}.\nPass another --port.") from None
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", server_uri() or embedded_uri(workspace)]
    command += ["--no-serve-artifacts", "--default-artifact-root", artifacts_uri(workspace)]
    environment = os.environ | QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=environment, cwd=workspace.databases, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SpanwiseError(f"the MLflow UI did not start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.2)
            yield server
        finally:
            children = []
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(server.pid).children(recursive=True)
            for process in children:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.kill()
            server.wait()
            psutil.wait_procs(children, timeout=_END_SECONDS)


def _answers(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
