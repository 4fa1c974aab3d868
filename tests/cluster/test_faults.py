"""Each fault, in the middle of each workflow. Then, after a retry or a rerun, the results are an undisturbed run's."""

import json
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

import spanwise
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.settings import as_yaml
from tests.support.comparing import assert_same, results
from tests.support.processes import command, command_json, start, wait_until

pytestmark = pytest.mark.slow

# Each step of the tour, with the stage in which the fault strikes.
STAGES = {
    "stdlib": "shards",
    "small": "train",
    "fuzzy": "corpus-vectors",
    "held-out": "score",
    "copied": "trace",
    "leaks": "scan",
    "common": "bound",
    "drafts": "generate",
    "attribution": "attribute",
    "tuned": "train",
    "packages": "train",
    "syntax": "activations",
    "new-lines": "detections",
    "simulated-brain": "features",
}
# Each fault, with the step on which CI tries it.
FAULTS = {
    "worker": "tuned",
    "node": "drafts",
    "driver": "fuzzy",
    "disk": "copied",
    "object store": "new-lines",
    "tracking server": "stdlib",
}
CASES = [
    pytest.param(fault, step, marks=[] if FAULTS[fault] == step else pytest.mark.long)
    for step in STAGES
    for fault in FAULTS
]


@contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", folder], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def strike(fault, lab, driver, disk):
    """Return the exit codes that the driver may end with."""
    workers = wait_until(lab.nodes.workers)
    assert driver.poll() is None
    if fault == "worker":
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
    elif fault == "node":
        lab.nodes.lose()
    elif fault == "driver":
        driver.kill()
        return {-9}
    elif fault == "disk":
        driver.suspend()  # A short run could otherwise end before the disk is full.
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/ballast", "bs=4k"], capture_output=True)
        driver.resume()
        driver.wait(300)
        (disk / "ballast").unlink()
        return {1}
    elif fault == "object store":
        with lab.store.stopped():
            time.sleep(3)
        return {0, 1}
    else:
        with lab.tracker.stopped():
            driver.wait(300)
    return {0}


@pytest.mark.parametrize(("fault", "step"), CASES)
def test_the_results_equal_an_undisturbed_runs(fault, step, lab, toured, tmp_path):
    values = {key: value for key, value in toured.steps[step].items() if key not in ("command", "needs")}
    with ExitStack() as stack:
        disk = stack.enter_context(small_disk(tmp_path / "disk")) if fault == "disk" else None
        workspace = Location.parse(disk or f"s3://lab/{tmp_path.name}") / "workspace"
        kinds = {"stdlib": "index", "small": "matcher", "fuzzy": "fuzzy", "syntax": "detector"}
        for need in toured.steps[step]["needs"]:
            for entry in Location.parse(toured.workspace / "artifacts" / kinds[need]).files_below():
                entry.location.copy_to(workspace / entry.location.uri.removeprefix(f"{toured.workspace}/"))
        (tmp_path / "step.yaml").write_text(
            as_yaml(values | {"workspace": workspace.uri, "address": lab.nodes.address})
        )
        arguments = [toured.steps[step]["command"], "--config", tmp_path / "step.yaml"]
        log = []

        driver = start(*arguments, "--json", **lab.variables)
        stack.callback(lambda: driver.poll() is None and driver.kill())
        reader = threading.Thread(target=log.extend, args=[driver.stderr])
        reader.start()
        wait_until(lambda: driver.poll() is not None or any(line.startswith(f"{STAGES[step]}: ") for line in log))
        assert driver.poll() is None, "".join(log)
        codes = strike(fault, lab, driver, disk)
        code = driver.wait(600)
        reader.join()
        assert (code in codes, "Traceback" in "".join(log)) == (True, False), "".join(log)
        assert fault != "disk" or "Free some space" in "".join(log)
        if fault == "tracking server":
            assert "MLflow was not updated" in "".join(log)
            command("ui", "--workspace", workspace, **lab.variables)
        run_id = (command_json(*arguments, **lab.variables) if code else json.load(driver.stdout))["run_id"]

        assert_same(results(workspace.uri, run_id), results(toured.workspace, toured.run_ids[step]))
        runs = spanwise.runs(workspace=workspace.uri).to_pylist()
        assert [run["status"] == "finished" for run in runs] == [True] + [False] * bool(code)
        for run in runs:
            expected = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}[run["status"]]
            assert [found.info.status for found in lab.tracked(run["run_id"])] == [expected]
        assert spanwise.verify(workspace=workspace.uri).ok
