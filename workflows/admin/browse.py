"""`runs`, `sql` and `ui`: looking at results."""

import logging
import re
from contextlib import suppress

import pyarrow as pa

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.results import server, tracking
from spanwise.storage.results.history import settle, settle_if_writable
from spanwise.storage.results.views import query
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.managing import RunsConfig, SqlConfig, UiConfig

log = logging.getLogger(__name__)


def runs(config: RunsConfig) -> pa.Table:
    columns = "run_id, workflow, name, status, started_at, finished_at, config, mlflow_run_id, error"
    return query(_settled(config), f"select {columns} from runs order by started_at desc limit ?", [config.limit])


def sql(config: SqlConfig) -> pa.Table:
    return query(_settled(config), config.query)


def ui(config: UiConfig) -> dict[str, str]:
    workspace = Workspace.at(config.workspace).require()
    settle(workspace)
    experiment = tracking.mirror(workspace)
    if (remote := tracking.server_uri()) and remote.startswith("http"):
        url = f"{re.sub('//[^/@]*@', '//', remote).rstrip('/')}/#/experiments/{experiment}/runs"
        log.info("MLFLOW_TRACKING_URI names a server, which is now up to date: %s", url)
        return {"url": url}
    url = f"http://{server.HOST}:{config.port}/#/experiments/{experiment}/runs"
    log.info("Starting the MLflow UI...")
    with server.serve(workspace, config.port) as process, suppress(KeyboardInterrupt):
        log.info("The MLflow UI is at %s (Ctrl-C stops it)", url)
        if process.wait():
            raise SpanwiseError(f"the MLflow UI stopped with exit code {process.returncode}.")
    return {"url": url}


def _settled(config: RunsConfig | SqlConfig) -> Workspace:
    workspace = Workspace.at(config.workspace).require()
    settle_if_writable(workspace)
    return workspace
