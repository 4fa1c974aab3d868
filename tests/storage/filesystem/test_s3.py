"""The same workflows with the inputs and the workspace on a real S3 server."""

import gzip

import duckdb
import pytest

import spanwise
from spanwise.storage.filesystem.cache import cache_folder
from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import Workspace
from tests.support import oracles
from tests.support.corpora import random_documents, write_jsonl
from tests.support.servers import object_store, tracking_server
from tests.support.tracked import tracked_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("weed")):
        yield Location("s3://lab")


def test_index_evaluate_query_and_verify(bucket, words, tmp_path, monkeypatch):
    documents = random_documents(0, 60, 100)
    here = {"workspace": "s3://lab/work space"}
    (bucket / "in/a.jsonl").write_bytes(write_jsonl(tmp_path / "a.jsonl", documents[:30]).read_bytes())
    (bucket / "in/b.jsonl.gz").write_bytes(
        gzip.compress(write_jsonl(tmp_path / "b.jsonl", documents[30:]).read_bytes())
    )
    settings = {"name": "test", "tokenizer": words, "shard_tokens": 800, **here}
    built = spanwise.index("s3://lab/in/*.jsonl*", **settings)
    assert spanwise.index("s3://lab/in", **settings).summary["shards_reused"] == built.summary["shards"] > 3

    monkeypatch.setenv("SPANWISE_CACHE_GB", "0.000005")
    assert spanwise.open_index("test", **here).count([1, 2]) == len(oracles.occurrences(documents, [1, 2]))
    assert 0 < sum(file.stat().st_size for file in (cache_folder() / "files").iterdir()) <= 5000

    run = spanwise.evaluate("s3://lab/in/a.jsonl", index="test", **here)
    assert run.table("lm_scores")["tokens"].to_pylist() == [sum(len(document) - 1 for document in documents[:30])] * 4
    local = Workspace.at(here["workspace"]).databases
    with duckdb.connect(local / "results.duckdb", read_only=True) as client:
        assert client.sql("select count(*) from lm_scores").fetchall() == [(4,)]
    assert len(tracked_runs(local)) == len(spanwise.runs(**here)) == 3
    assert spanwise.verify(**here).ok


def test_a_write_that_fails_leaves_nothing(bucket, tmp_path):
    for file in (bucket / "half", Location.parse(tmp_path / "half")):
        with pytest.raises(ZeroDivisionError), file.writer() as stream:  # noqa: PT012
            stream.write(b"half")
            raise ZeroDivisionError
        assert not file.is_file()


@pytest.mark.slow
def test_a_tracking_server_may_keep_its_artifacts_on_s3(bucket, words, workspace, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    with tracking_server(tmp_path, "s3://lab/mlflow") as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        spanwise.index(write_jsonl(tmp_path / "a.jsonl", [[1, 2]]), name="test", tokenizer=words, workspace=workspace)
        client = MlflowClient(server.url)
        (run,) = client.search_runs([client.get_experiment_by_name("spanwise").experiment_id])
    assert run.info.status == "FINISHED"
    assert [entry.location.name for entry in (bucket / "mlflow").files_below()] == ["run.json"]
