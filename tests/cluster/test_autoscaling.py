"""A cluster that starts from no workers, under Ray's own autoscaler."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import spanwise
from spanwise.storage.readers.settings import as_yaml
from tests.support.autoscaling import ISOLATED
from tests.support.comparing import assert_same, results
from tests.support.processes import can_isolate, environment

pytestmark = pytest.mark.slow


def observe(*arguments):
    if not can_isolate():
        pytest.skip("needs the right to make namespaces")
    program = [*ISOLATED, sys.executable, "-m", "tests.cluster.from_no_workers", *map(str, arguments)]
    options = {"capture_output": True, "text": True, "cwd": Path(__file__).parents[2], "timeout": 900}
    done = subprocess.run(program, env=environment(), **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_submitted_study_brings_up_the_nodes_that_it_needs_and_lets_them_go(toured, tmp_path):
    steps = {name: toured.steps[name] for name in ("stdlib", "tuned", "syntax")}
    (tmp_path / "study.yaml").write_text(as_yaml({"name": "from nothing", "steps": steps}))
    workspace = tmp_path / "workspace"
    seen = observe("study", tmp_path / "study.yaml", workspace)

    assert seen["before"] == []
    assert set(seen["started"]) == {"cpu", "gpu"}
    assert "Asked the autoscaler for room for 1 CPUs" in seen["log"]
    assert "(raylet)" not in seen["log"], seen["log"] + seen["crashes"]
    assert [step["status"] for step in seen["result"]["steps"]] == ["finished"] * 3
    for step in seen["result"]["steps"]:
        assert_same(results(workspace, step["step_run_id"]), results(toured.workspace, toured.run_ids[step["step"]]))
    assert spanwise.sql("select distinct gpu_ids from trials", workspace=workspace)[0].to_pylist() == ["0"]


def test_what_the_autoscaler_cannot_add_is_refused_and_a_pool_grows_to_what_it_can(tmp_path):
    seen = observe("limits", tmp_path, tmp_path / "workspace")

    assert "asks for 1 CPUs and 2 GPUs, but the cluster has 0 CPUs and 0 GPUs" in seen["large"]
    assert "3 GPUs" in seen["many"]
    assert "its autoscaler cannot add enough" in seen["many"]
    assert seen["refused"] == []
    assert seen["tasks"] == ["cpu", "cpu"]
    assert seen["beyond"] == [False] * 3  # One question must not spoil the answer to the next.
    assert seen["actors"] == ["cpu", "cpu", "gpu", "gpu"]

    def troubles(diagnosis):
        findings = (finding for node in diagnosis["nodes"] for finding in node["findings"])
        return {(each["check"], each["detail"]) for each in findings if each["status"] != "ok"}

    assert troubles(seen["empty"]) == {("cluster", "no worker is up, so none was checked")}
    assert troubles(seen["doctor"]) == {("GPUs", "Ray counts 1, but torch can use 0")}


@pytest.mark.long
def test_trainings_share_a_pass_once_the_autoscaler_can_add_no_more(tmp_path):
    seen = observe("sweep", tmp_path, tmp_path / "workspace")

    assert seen["started"] == ["gpu", "gpu"]
    assert sum(seen["sizes"]) == 8
    assert max(seen["sizes"]) == 4  # Half is left for the other node.
