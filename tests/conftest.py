import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import spanwise
from spanwise.workflows.engine.embedded import variables
from tests.support import corpora, models

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# Before any test starts Ray, so that no test touches the developer's own cache, cluster or tracking server.
_CACHE = tempfile.TemporaryDirectory(prefix="spanwise-cache-")
os.environ |= {"SPANWISE_CACHE": _CACHE.name, "AWS_EC2_METADATA_DISABLED": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
# S3 is never the real one: until a test starts a server, the endpoint is a closed port on loopback.
os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:1"
for _name in (
    "SPANWISE_WORKSPACE",
    "AWS_ENDPOINT_URL_S3",
    "RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
):
    os.environ.pop(_name, None)


def pytest_collection_finish():
    """The modules that are loaded by now stay, and looking for garbage among them takes a second each time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="module")
def cluster():
    """One embedded Ray for all the workflows of a module."""
    with spanwise.connect() as connected:
        yield connected


@pytest.fixture(scope="module")
def in_process():
    """Run every unit in the test's own process. The tour runs each workflow on Ray."""
    with variables({"SPANWISE_IN_PROCESS_SECONDS": "inf"}):
        yield


@pytest.fixture(scope="session")
def words(tmp_path_factory):
    """A tokenizer.json in which the word `w7` is token 7."""
    return models.word_tokenizer(tmp_path_factory.mktemp("words") / "tokenizer.json", 300)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, words):
    """A folder with a small random GPT-2 over the tokenizer `words`."""
    return models.tiny_model(tmp_path_factory.mktemp("gpt2"), words)


@pytest.fixture(scope="session")
def tiny_teacher(tmp_path_factory):
    """The same over GPT-2's own tokenizer, for real text."""
    return models.tiny_model(tmp_path_factory.mktemp("teacher"), corpora.GPT2)


@pytest.fixture(scope="session")
def toured(tmp_path_factory, tiny_teacher):
    from tests.support.touring import take_tour

    return take_tour(tmp_path_factory.mktemp("demo"), tiny_teacher)


@pytest.fixture
def workspace(tmp_path):
    """A new workspace."""
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture(scope="session")
def real_data():
    if "SPANWISE_TEST_DATA" not in os.environ:
        pytest.skip("SPANWISE_TEST_DATA is not set")
    return Path(os.environ["SPANWISE_TEST_DATA"])
