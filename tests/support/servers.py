"""Real servers on loopback, which a test can stop and start again."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from pyarrow import fs

from spanwise.storage.results.mlflow_store import QUIET_MLFLOW
from tests.support.processes import alive, environment, free_port, listening, wait_until

KEYS = {"AWS_ACCESS_KEY_ID": "key-of-the-tests", "AWS_SECRET_ACCESS_KEY": "secret-of-the-tests"}


class Server:
    def __init__(self, command, port, folder, variables, is_ready=lambda: True):
        self.command = command
        self.port = port
        self.folder = folder
        self.variables = variables
        self.is_ready = is_ready
        self.url = f"http://127.0.0.1:{port}"

    def __enter__(self):
        with (self.folder / "log").open("a") as log:
            options = {"cwd": self.folder, "stdout": log, "stderr": subprocess.STDOUT}
            self.process = psutil.Popen(self.command, env=environment(**self.variables), **options)
        try:
            wait_until(lambda: listening(self.port) and self.is_ready())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        family = [*self.process.children(recursive=True), self.process]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: not alive(family))

    @contextmanager
    def stopped(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


@contextmanager
def object_store(folder):
    """SeaweedFS with the bucket `lab`, and this process's variables set to reach it."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    port = free_port()
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-s3", f"-s3.port={port}", "-s3.port.iceberg=0"]
    command += [f"-s3.port.grpc={free_port()}", *ports, "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]

    def takes_a_file():
        store = fs.S3FileSystem(
            endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
        )
        with suppress(OSError):
            store.create_dir("lab")
            with store.open_output_stream("lab/ready") as file:
                file.write(b"yes")
            return True

    with pytest.MonkeyPatch.context() as patch:
        for name, value in (KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
            patch.setenv(name, value)
        with Server([*command, "-volume.max=100"], port, folder, {}, takes_a_file) as server:
            yield server


def tracking_server(folder, artifacts=None):
    """artifacts: where its clients are to put them, in place of sending them to it."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += [
        "--backend-store-uri",
        f"sqlite:///{folder}/mlflow.db",
        "--artifacts-destination",
        str(folder / "files"),
    ]
    command += ["--no-serve-artifacts", "--default-artifact-root", artifacts] if artifacts else []
    return Server(command, port, folder, QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
