"""What `test_autoscaling.py` runs inside its namespaces. It prints what it saw as JSON."""

import json
import logging
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import spanwise
from spanwise.storage.keys import UnitKey
from spanwise.tasks.models.training import TrainingSummary
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.engine.executors import RayActors, RayTasks, results_in_order
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs, reserve
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.trainee import Training
from spanwise.workflows.engine.training import train
from tests.support.autoscaling import ADDRESS, DASHBOARD, autoscaling_cluster, crash_reports, node_history, nodes_up
from tests.support.processes import command, wait_until


def study(cluster, started, file, workspace, variables):
    seen = {"before": started()}
    done = command(
        "submit",
        "--address",
        DASHBOARD,
        "--workspace",
        workspace,
        "--",
        "run",
        file,
        "--json",
        timeout=900,
        **variables,
    )
    seen |= {"log": done.stderr, "result": json.loads(done.stdout), "started": started()}
    seen["crashes"] = crash_reports(variables["RAY_TMPDIR"])
    wait_until(lambda: not nodes_up(), 120)
    return seen


def limits(cluster, started, folder, workspace, variables):
    seen = {"empty": json.loads(command("doctor", "--address", ADDRESS, "--json", cwd=folder, **variables).stdout)}
    for name, reservation, workers in [("large", Reservation(gpus=2), 1), ("many", Reservation(gpus=1), 3)]:
        try:
            cluster.require(reservation, workers)
        except spanwise.InputError as error:
            seen[name] = str(error)
    seen["refused"] = started()

    def meet(kind, needs, count):
        """Each call ends only once all have begun, which takes more nodes than there are."""
        place = Path(tempfile.mkdtemp(dir=folder))

        def arrive(number):
            (place / str(number)).touch()
            give_up_at = time.monotonic() + 180
            while len(list(place.iterdir())) < count:
                assert time.monotonic() < give_up_at, "the cluster did not grow"
                time.sleep(0.1)

        results_in_order(
            kind(cluster, reserve(cluster, needs, count)), "meet", [partial(arrive, n) for n in range(count)]
        )
        return started()

    seen["tasks"] = meet(RayTasks, Needs(memory=1 << 20), 3)
    seen["beyond"] = [cluster.could_fit(Reservation(memory=1 << 20), 5) for _ in range(3)]
    seen["actors"] = meet(RayActors, Needs(gpus=None), 2)
    doctor = "doctor", "--address", ADDRESS, "--start-nodes", "--json"
    seen["doctor"] = json.loads(command(*doctor, code=1, cwd=folder, **variables).stdout)
    return seen


def sweep(cluster, started, folder, workspace, variables):
    """Run eight trainings that may share a pass, and note how many each pass had."""
    sizes = Path(folder, "sizes")

    class Idle:
        steps = 1
        done = 0

        def __init__(self, rank, workers):
            time.sleep(1.5)  # As a model loads, the driver looks at the sweep again.

        def step(self):
            self.done += 1

        def finish(self, attempt):
            return TrainingSummary()

    class Counting:
        def has_room(self, trainees):
            return True

        def backward(self, trainees):
            with sizes.open("a") as file:
                print(len(trainees), file=file)

    def run(job, _):
        alike = {"steps": 1, "checkpoint_every": None, "group": "all", "team": lambda share: Counting()}
        trainings = [Training(UnitKey(f"{number:024}"), Idle, **alike) for number in range(8)]
        train(job, trainings, job.workspace.units("train"), 1, Needs(gpus=1))

    Job("test", WorkflowConfig(workspace=workspace)).run(run)
    return {"started": started(), "sizes": list(map(int, sizes.read_text().split()))}


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    scenarios = {"study": study, "limits": limits, "sweep": sweep}
    scenario, *arguments = sys.argv[1:]
    # Only the study waits for its nodes to be let go. The others need theirs to stay.
    with autoscaling_cluster(idle_seconds=20 if scenario == "study" else 900):
        of_ray = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        with spanwise.connect(ADDRESS) as connected, node_history() as started:
            print(json.dumps(scenarios[scenario](connected, started, *arguments, of_ray)))
