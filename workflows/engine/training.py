"""Running trainings with Ray Train: side by side, each data-parallel, and resumed where it stopped.

A lane is one Ray Train run, which takes trainings until none is left. There are as many as the nodes have room for.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from spanwise.storage.errors import SpanwiseError, is_full_disk
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.tasks.rows import Row
from spanwise.workflows.engine.autoscaler import Demand, is_autoscaling
from spanwise.workflows.engine.cluster import RETRIES, Cluster, call_with_secrets, result_of
from spanwise.workflows.engine.dealer import Dealer, SweepStatus
from spanwise.workflows.engine.executors import MOST_ASKED_FOR
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.lane import Lane, work
from spanwise.workflows.engine.needs import Needs, reserve
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.trainee import Training
from spanwise.workflows.engine.waiting import NodeWatch

_MOST_THREADS = 16

Watcher = Callable[[UnitKey, list[Row]], object]


@dataclass(frozen=True)
class _LaneEnd:
    error: str | None = None
    full_disk: Exception | None = None


def train(
    job: Job,
    trainings: Sequence[Training],
    store: UnitStore,
    workers: int,
    needs: Needs,
    *,
    stage: str = "train",
    watch: Watcher = lambda *_: None,
) -> list[Output | SpanwiseError]:
    """Return each training's output, or why it failed. Only those that the store lacks are run.

    workers: how many share each training. needs: of each of them.
    watch: is called with a training's key and its curves so far, whenever they have grown.
    """
    with job.clock.stage(stage):
        distinct = {training.key: training for training in trainings}
        missing = [training for key, training in distinct.items() if not store.valid_output(key)]
        job.announce(stage, len(missing), len(distinct) - len(missing))
        failures = _Sweep(job, missing, store, workers, needs).run(stage, watch) if missing else {}
        lost = SpanwiseError("its output was removed while the run went on.\nRun again.")
        return [store.valid_output(training.key) or failures.get(training.key) or lost for training in trainings]


class _Sweep:
    def __init__(self, job: Job, trainings: Sequence[Training], store: UnitStore, workers: int, needs: Needs) -> None:
        import ray

        self._job = job
        self._cluster = job.cluster()
        self._trainings = trainings
        self._store = store
        self._workers = workers
        self._reservation = reserve(self._cluster, needs, workers * len(trainings), together=workers)
        beside_driver = self._cluster.on_node(ray.get_runtime_context().get_node_id())
        costs = [training.cost for training in trainings]
        self._dealer = ray.remote(Dealer).options(**beside_driver).remote(costs, [each.group for each in trainings])
        self._lanes: dict[Any, int] = {}  # Each lane's number, by the reference to its end.
        self._numbers = count()
        self._false_starts = 0

    def run(self, stage: str, watch: Watcher) -> dict[str, SpanwiseError]:
        """Return the errors of the trainings that were given up, by their keys."""
        import ray

        nodes = NodeWatch(self._cluster, self._reservation, self._workers)
        demand = Demand([self._reservation.resources] * self._workers)
        shown = 0
        try:
            with progress(stage, sum(training.steps for training in self._trainings)) as advance:
                while (status := result_of(self._dealer.status.remote())).waiting or self._lanes:
                    advance(status.steps_done - shown)
                    shown = status.steps_done
                    lacking = self._start_lanes(status, demand.still_to_come() if is_autoscaling() else 0)
                    demand.set(min(lacking, MOST_ASKED_FOR) * is_autoscaling())
                    for ended in nodes.wait(self._lanes, 1):
                        self._end_lane(ended)
                    for number, curves in result_of(self._dealer.new_curves.remote()).items():
                        watch(self._trainings[number].key, curves)
            return {self._trainings[number].key: error for number, error in status.failures.items()}
        finally:
            demand.set(0)
            self._cluster.cancel(list(self._lanes))
            ray.kill(self._dealer)

    def _start_lanes(self, status: SweepStatus, to_come: float) -> int:
        """Start the lanes that have work and room, and return how many more would have work.

        to_come: for how many lanes, beyond those that run, the autoscaler may add room.
        """
        import ray

        wanted = status.waiting + len(status.lanes_at_work)
        wanted = min(wanted, self._job.config.workers or wanted)
        lanes = min(wanted, self._cluster.fitting(self._reservation) // self._workers)
        # Trainings that could have nodes of their own are left for those.
        result_of(self._dealer.expect.remote(max(lanes, min(wanted, len(self._lanes) + to_come))))
        # As tasks and not threads, so that Ctrl-C can end every one of them. What one has started ends with it.
        task = ray.remote(max_calls=1)(call_with_secrets)
        task = task.options(num_cpus=0, max_retries=0, runtime_env=self._cluster.runtime_env)
        while status.waiting and len(self._lanes) < lanes:
            number = next(self._numbers)
            reservation = self._with_threads(lanes * self._workers)
            lane = Lane(number, self._dealer, self._trainings, self._store, self._job.workspace.checkpoints)
            scratch = self._job.workspace.scratch(self._job.run_id)
            supervise = partial(_supervise, lane, self._cluster, reservation, self._workers, scratch)
            self._lanes[task.remote(supervise, self._cluster.secrets)] = number
        return max(0, wanted - len(self._lanes))

    def _with_threads(self, workers: int) -> Reservation:
        """Without GPUs, the workers share out all the CPUs."""
        larger = (replace(self._reservation, cpus=cpus) for cpus in range(_MOST_THREADS, self._reservation.cpus, -1))
        fitting = (each for each in larger if not each.gpus and self._cluster.fitting(each) >= workers)
        return next(fitting, self._reservation)

    def _end_lane(self, reference: Any) -> None:
        number = self._lanes.pop(reference)
        end = result_of(reference, lost=_LaneEnd("its node was lost"))
        if end.full_disk:
            raise end.full_disk
        if end.error is None or result_of(self._dealer.close.remote(number, end.error)):
            self._false_starts = 0
            return
        self._false_starts += 1
        if self._false_starts > RETRIES * (len(self._lanes) + 1):
            raise SpanwiseError(f"no training could be started: {end.error}\n`spanwise doctor` checks the nodes.")


def _supervise(lane: Lane, cluster: Cluster, reservation: Reservation, workers: int, scratch: Location) -> _LaneEnd:
    from ray import train as ray_train
    from ray.exceptions import RayActorError
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    trainer = DataParallelTrainer(
        partial(work, lane, reservation, cluster.secrets),
        scaling_config=ray_train.ScalingConfig(
            num_workers=workers, use_gpu=bool(reservation.gpus), resources_per_worker=reservation.resources
        ),
        run_config=ray_train.RunConfig(
            name=f"spanwise-{secrets.token_hex(4)}",
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            # By default it would try for ever to start workers of this size, whatever nodes are left.
            failure_config=ray_train.FailureConfig(controller_failure_limit=0),
            worker_runtime_env=cluster.runtime_env,
        ),
    )
    try:
        trainer.fit()
    except (ray_train.TrainingFailedError, RayActorError, OSError) as error:
        cause: Exception = getattr(error, "controller_failure", error)
        if not isinstance(cause, WorkerGroupStartupTimeoutError):  # After that, the cluster is only busy.
            causes: list[Exception] = [cause, *getattr(error, "worker_failures", {}).values()]
            return _LaneEnd(str(error), next(filter(is_full_disk, causes), None))
    return _LaneEnd()
