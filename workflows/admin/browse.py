"""`runs`, `sql` and `ui`: looking at results."""

import logging
import re
from contextlib import suppress
from functools import partial

import pyarrow as pa

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.results import server, tracking
from spanwise.storage.results.files import Results
from spanwise.storage.results.history import recover_if_writable, recover_workspace
from spanwise.storage.results.mlflow_store import server_uri
from spanwise.storage.results.views import query
from spanwise.workflows.admin.config import RunsConfig, SqlConfig, UiConfig
from spanwise.workflows.config import Config
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.registry import existing_results

log = logging.getLogger(__name__)


def runs(config: RunsConfig) -> pa.Table:
    """Return the workspace's runs, newest first."""
    columns = "run_id, workflow, name, status, started_at, finished_at, config, mlflow_run_id, error"
    return query(_recovered(config), f"select {columns} from runs order by started_at desc limit ?", [config.limit])


def sql(config: SqlConfig) -> pa.Table:
    """Return the rows of a query."""
    results = _recovered(config)
    if not config.index:
        return query(results, config.query)
    from spanwise.workflows.queries.documents import documents_of

    with documents_of(results.workspace, config.index, config.address) as documents:
        return query(results, config.query, documents=documents)


def ui(config: UiConfig) -> dict[str, str]:
    """Serve the MLflow UI until it is interrupted, and return its URL."""
    recover_workspace(results := existing_results(config.workspace))
    log.info("Bringing MLflow up to date...")
    experiment = tracking.mirror(results, partial(progress, "runs"))
    if (remote := server_uri()) and remote.startswith("http"):
        url = f"{re.sub('//[^/@]*@', '//', remote).rstrip('/')}/#/experiments/{experiment}/runs"
        log.info("MLFLOW_TRACKING_URI names a server, which is now up to date: %s", url)
        return {"url": url}
    url = f"http://{server.HOST}:{config.port}/#/experiments/{experiment}/runs"
    log.info("Starting the MLflow UI...")
    with server.serve(results.workspace, config.port) as process, suppress(KeyboardInterrupt):
        log.info("The MLflow UI is at %s (Ctrl-C stops it)", url)
        if process.wait():
            raise SpanwiseError(f"the MLflow UI stopped with exit code {process.returncode}.")
    return {"url": url}


def _recovered(config: Config) -> Results:
    recover_if_writable(results := existing_results(config.workspace))
    return results
