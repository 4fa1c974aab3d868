"""The same workflows with the inputs and the workspace on a real S3 server."""

import gzip
import os
import shutil
import subprocess
from contextlib import suppress

import duckdb
import psutil
import pytest
from pyarrow import fs

import spanwise
from spanwise.storage.cache import cache_folder
from spanwise.storage.location import Location
from spanwise.storage.workspace import Workspace
from tests import oracles
from tests.corpora import random_documents, write_jsonl
from tests.processes import free_port, listening, wait_until
from tests.tracked import tracked_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    folder, port = tmp_path_factory.mktemp("weed"), free_port()
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-s3", f"-s3.port={port}", "-s3.port.iceberg=0"]
    command += [f"-s3.port.grpc={free_port()}", *ports, "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name, value in {
            "ACCESS_KEY_ID": "k",
            "SECRET_ACCESS_KEY": "s",
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        server = psutil.Popen([*command, "-volume.max=50"], cwd=folder, stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_until(lambda: listening(port))
            store = fs.S3FileSystem(
                endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
            )

            def created():
                with suppress(OSError):
                    store.create_dir("lab")
                    Location("s3://lab/ready").write_bytes(b"yes")
                    return True

            wait_until(created)
            yield Location("s3://lab")
        finally:
            server.kill()


def test_index_evaluate_query_and_verify(bucket, cluster, words, tmp_path, monkeypatch):
    documents, here = random_documents(0, 60, 100), {"workspace": "s3://lab/work space"}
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
