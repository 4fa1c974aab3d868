from dataclasses import dataclass

import pytest

from tests.support.nodes import Nodes, three_nodes
from tests.support.servers import Server, object_store, tracking_server


@dataclass(frozen=True)
class Lab:
    nodes: Nodes
    store: Server
    tracker: Server

    @property
    def variables(self):
        return self.nodes.variables | {"MLFLOW_TRACKING_URI": self.tracker.url}

    def tracked(self, run_id):
        from mlflow import MlflowClient

        client = MlflowClient(self.tracker.url)
        experiment = client.get_experiment_by_name("spanwise").experiment_id
        return client.search_runs([experiment], f"tags.`spanwise.run_id` = '{run_id}'")


@pytest.fixture(scope="package")
def running_lab(tmp_path_factory):
    with (
        object_store(tmp_path_factory.mktemp("weed")) as store,
        tracking_server(tmp_path_factory.mktemp("mlflow")) as tracker,
        three_nodes() as nodes,
    ):
        yield Lab(nodes, store, tracker)


@pytest.fixture
def lab(running_lab):
    """A head and two worker nodes, an object store and a tracking server. Nodes that a test lost are replaced."""
    while len(running_lab.nodes.nodes) < 2:
        running_lab.nodes.add()
    return running_lab
