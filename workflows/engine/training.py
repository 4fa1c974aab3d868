"""Running trainings with Ray Train: side by side, each data-parallel, and resumed where it stopped."""

from __future__ import annotations

import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from spanwise.storage.errors import SpanwiseError, is_full_disk
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.workflows.engine.cluster import RETRIES, Cluster
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.engine.trainee import Lane, Training, work

_MOST_THREADS = 16


def train(
    job: Job, trainings: Sequence[Training], store: UnitStore, workers: int, gpus: float | None
) -> list[Output | SpanwiseError]:
    """Return each training's output, or why it failed. Only those that the store lacks are run.

    workers: how many share each training. gpus: for each of them; None takes one where the cluster has any.
    """
    with job.clock.stage("train"):
        distinct = {training.key: training for training in trainings}
        missing = [training for key, training in distinct.items() if not store.valid_output(key)]
        job.announce("train", len(missing), len(distinct) - len(missing))
        lanes = _run(job, missing, store, workers, gpus) if missing else []
        failures = {training.key: lane.failure(training) for lane in lanes for training in lane.trainings}
        lost = SpanwiseError("its output was removed while the run went on.\nRun again.")
        return [store.valid_output(training.key) or failures.get(training.key) or lost for training in trainings]


def share_out(trainings: Sequence[Training], lanes: int) -> list[list[Training]]:
    """Return the trainings of each lane.

    Give the costliest first to the lane with the least. A lane keeps the given order, so that models are reused.
    """
    costs = [0.0] * lanes
    lane_of = {}
    for training in sorted(trainings, key=lambda training: -training.cost):
        lane_of[training.key] = costs.index(min(costs))
        costs[lane_of[training.key]] += training.cost
    return [[training for training in trainings if lane_of[training.key] == lane] for lane in range(lanes)]


def _run(job: Job, trainings: Sequence[Training], store: UnitStore, workers: int, gpus: float | None) -> list[Lane]:
    cluster = job.cluster()
    gpus = cluster.gpus_for(gpus)
    cluster.require(workers, gpus)
    count = min(len(trainings), cluster.fitting(1, gpus) // workers, job.config.workers or len(trainings))

    checkpoints = job.workspace.checkpoints
    notes = job.workspace.scratch(job.run_id)
    lanes = [Lane(share, store, checkpoints, notes / secrets.token_hex(4)) for share in share_out(trainings, count)]
    calls = [partial(_supervise, lane, cluster, count, workers, gpus) for lane in lanes]
    with _following(lanes):
        # As tasks and not threads, so that Ctrl-C can end every one of them.
        for _, full_disk in cluster.map(calls, count, supervising=True):
            if full_disk:
                raise full_disk
    return lanes


def _supervise(lane: Lane, cluster: Cluster, lanes: int, workers: int, gpus: float) -> Exception | None:
    """Start Ray Train runs until the lane is done. A training that keeps losing its workers is given up alone.

    A full disk ends the lane at once. Its error is returned, since Ray would answer a raised one by starting again.
    """
    from ray import train as ray_train
    from ray.exceptions import RayActorError
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    losses: Counter[str] = Counter()
    while pending := lane.pending():
        cluster.wait_for_room(workers, gpus)  # Again each time, like the threads, since a node may have been lost.
        threads = (
            1
            if gpus
            else max(n for n in range(1, _MOST_THREADS + 1) if n == 1 or cluster.fitting(n) >= lanes * workers)
        )
        resources = {"CPU": threads, "GPU": gpus} if gpus else {"CPU": threads}
        trainer = DataParallelTrainer(
            partial(work, lane, pending, threads, gpus, cluster.secrets),
            scaling_config=ray_train.ScalingConfig(
                num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=ray_train.RunConfig(
                name=f"spanwise-{secrets.token_hex(4)}",
                storage_path=lane.notes.path,
                storage_filesystem=lane.notes.filesystem,
                # By default it would try for ever to start workers of this size, whatever nodes are left.
                failure_config=ray_train.FailureConfig(controller_failure_limit=0),
                worker_runtime_env=cluster.runtime_env,
            ),
        )
        try:
            trainer.fit()
        except (ray_train.TrainingFailedError, RayActorError) as error:
            causes: list[Exception] = [
                getattr(error, "controller_failure", error),
                *getattr(error, "worker_failures", {}).values(),
            ]
            if full_disk := next(filter(is_full_disk, causes), None):
                return full_disk
            if isinstance(causes[0], WorkerGroupStartupTimeoutError):
                continue  # The cluster is only busy.
            for current in lane.pending()[:1]:
                losses[current.key] += current.key == pending[0].key
                if losses[current.key] > RETRIES:
                    remedy = "If memory ran out, lower --workers. Run again to go on from its last checkpoint."
                    lane.give_up(current, SpanwiseError(f"training failed {RETRIES + 1} times: {error}\n{remedy}"))
    return None


@contextmanager
def _following(lanes: Sequence[Lane]) -> Iterator[None]:
    """Show the progress that each lane's first worker notes."""
    stop = threading.Event()

    def follow(advance: Callable[[], None]) -> None:
        shown = [0] * len(lanes)
        while not stop.wait(1):
            for number, lane in enumerate(lanes):
                with suppress(OSError):
                    for _ in range(shown[number], lane.progress.read_json()):
                        advance()
                        shown[number] += 1

    with progress("train", sum(training.steps for lane in lanes for training in lane.trainings)) as advance:
        threading.Thread(target=follow, args=[advance], daemon=True).start()
        try:
            yield
        finally:
            stop.set()
