"""Connecting to Ray: to a cluster that exists, or to an embedded one."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.credentials import SECRET_NAMES
from spanwise.storage.filesystem.location import STORAGE_RETRIES
from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.embedded import QUIET_RAY, WORKERS_HOME, embedded_ray, keeping_signal_handlers, variables

# A unit reserves one CPU. Ray itself limits OpenMP, and with it Arrow, torch and BLAS, to what is reserved.
_WORKER_VARIABLES = {
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # A unit that reserves no GPU sees none.
    **STORAGE_RETRIES,
}
FORWARDED = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")


@contextmanager
def connect(address: str | None = None) -> Iterator[Cluster]:
    """Keep Ray connected for the length of the block, so that the workflows inside it share one start-up.

    It is the cluster at `address`, else at `RAY_ADDRESS`, else an embedded one. If the program has already
    connected to Ray, that connection is used and left open.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    wanted = _WORKER_VARIABLES | set_variables(FORWARDED)
    secrets = set_variables(SECRET_NAMES)
    if home := os.environ.get(WORKERS_HOME):
        wanted["HOME"] = home
    remote = Cluster({"env_vars": wanted}, secrets)
    with variables(QUIET_RAY):
        import ray

        if ray.is_initialized():
            given = ray.get_runtime_context().runtime_env.get("env_vars", {})
            yield Cluster(None, secrets) if wanted.items() <= given.items() else remote
        elif address in (None, "", "local"):
            with embedded_ray(wanted):
                yield Cluster(None, secrets)
        else:
            with _connected(str(address)):
                yield remote


def set_variables(names: Sequence[str]) -> dict[str, str]:
    """Return those of the environment variables `names` that are set."""
    return {name: os.environ[name] for name in names if name in os.environ}


def check_address(address: str | None) -> None:
    """Refuse an address at which nothing listens. Ray itself would go on trying for minutes."""
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address in ("auto", "local"):
        return
    remedy = (
        "Pass the head's HOST:PORT, as `ray start --head` prints it, or auto on a node of the cluster. "
        "`spanwise submit` takes the dashboard's URL."
    )
    if "://" in address:
        raise InputError(f"{address} is not the address of a Ray head itself.\n{remedy}")
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it needs a host and a port")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({error}).\n{remedy}") from None


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    with keeping_signal_handlers() as restore_handlers:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise InputError(
                f"the Ray cluster at {address} could not be joined: {str(error).partition('. ')[0]}.\n"
                "Check the address; a cluster with token authentication needs RAY_AUTH_MODE and RAY_AUTH_TOKEN."
            ) from None
        restore_handlers()
        try:
            yield
        finally:
            ray.shutdown()
