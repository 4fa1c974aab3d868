"""Running a training loop with Ray Train: data-parallel, with checkpoints, and resumed where it stopped."""

from __future__ import annotations

import ipaddress
import logging
import secrets
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from spanwise.storage.commits import Attempt, Output, Summary, UnitStore
from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.location import Location
from spanwise.workflows.engine.cluster import RETRIES, Cluster
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.progress import progress

_MOST_THREADS = 16


class Trainee(Protocol):
    """One worker's part of a training. It knows nothing of Ray."""

    steps: int
    done: int

    def step(self) -> None: ...
    def save(self, folder: Path) -> None: ...
    def restore(self, folder: Path) -> None: ...
    def finish(self, attempt: Attempt) -> Summary: ...


@dataclass(frozen=True)
class Training:
    """`key` must hash everything that can change the result. `begin` takes a worker's rank and their number."""

    key: str
    begin: Callable[[int, int], Trainee]
    steps: int
    checkpoint_every: int
    store: UnitStore


def train(job: Job, training: Training, workers: int, gpus: float | None) -> Output:
    """Return the training's output, running it from its last checkpoint unless the store has it."""
    checkpoints, notes = job.workspace.root / "checkpoints", job.workspace.scratch(job.run_id) / "training"
    with job.clock.stage("train") as timing:
        timing.units += 1
        if output := training.store.sound(training.key):
            timing.reused += 1
            return output
        cluster = job.cluster()
        gpus = cluster.gpus_for(gpus)
        cluster.require(workers, gpus)
        with _following(notes / "done", training.steps):
            _fit(training, cluster, workers, gpus, checkpoints, notes)
        if (notes / "error").is_file():
            failure = (notes / "error").read_json()
            raise (InputError if failure["input"] else SpanwiseError)(failure["message"])
        output = training.store.committed(training.key)
        assert output
        (checkpoints / training.key).remove()
        return output


def _fit(
    training: Training, cluster: Cluster, workers: int, gpus: float, checkpoints: Location, notes: Location
) -> None:
    from ray import train as ray_train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    cpus = 1 if gpus else max(1, min(_MOST_THREADS, cluster.largest_node(), int(cluster.capacity("CPU")) // workers))
    resources = {"CPU": cpus, "GPU": gpus} if gpus else {"CPU": cpus}
    trainer = DataParallelTrainer(
        partial(_work, training, notes, cpus),
        scaling_config=ray_train.ScalingConfig(num_workers=workers, use_gpu=gpus > 0, resources_per_worker=resources),
        run_config=ray_train.RunConfig(
            name=training.key,  # A run restores any checkpoint under its name.
            storage_path=checkpoints.path,
            storage_filesystem=checkpoints.filesystem,
            checkpoint_config=ray_train.CheckpointConfig(num_to_keep=1),
            failure_config=ray_train.FailureConfig(max_failures=RETRIES),
            worker_runtime_env=cluster.runtime_env,
        ),
    )
    try:
        trainer.fit()
    except ray_train.TrainingFailedError as error:
        raise SpanwiseError(
            f"training failed {RETRIES + 1} times: {error}\nRun again to go on from its last checkpoint."
        ) from None


def _join_workers(rank: int, workers: int) -> None:
    """Form torch's process group. Ray's `TorchTrainer` would have it listen on every address of the machine."""
    import ray
    import torch
    from ray.train.collective import broadcast_from_rank_zero
    from torch import distributed

    host = ray.util.get_node_ip_address()
    if ipaddress.ip_address(host).is_loopback:  # Over TCP, torch would ask a name server about its own address.
        folder = Path(ray.get_runtime_context().worker.node.get_session_dir_path())
        store = distributed.FileStore(broadcast_from_rank_zero(str(folder / secrets.token_hex(8))), workers)
    else:
        listener = socket.create_server((host, 0)) if rank == 0 else None
        host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
        store = distributed.TCPStore(host, port, workers, rank == 0, master_listen_fd=listener and listener.detach())
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=workers)


def _work(training: Training, notes: Location, threads: int) -> None:
    """Ray Train retries every error. One that trying again cannot mend is noted, so that the next try ends at once."""
    if (notes / "error").is_file():
        return
    try:
        _loop(training, notes, threads)
    except OSError:
        raise
    except Exception as error:
        if not any(sign in str(error) for sign in ("gloo", "NCCL")):  # These mean that another worker has failed.
            message = str(error) if isinstance(error, SpanwiseError) else f"training failed:\n{traceback.format_exc()}"
            (notes / "error").write_json({"input": isinstance(error, InputError), "message": message})
        raise


def _loop(training: Training, notes: Location, threads: int) -> None:
    import torch
    from ray import train as ray_train

    torch.set_num_threads(threads)
    rank, workers = ray_train.get_context().get_world_rank(), ray_train.get_context().get_world_size()
    if workers > 1:
        _join_workers(rank, workers)
    first, trainee = rank == 0, training.begin(rank, workers)
    if checkpoint := ray_train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            trainee.restore(Path(folder))
    resumed_at, noted = trainee.done, 0.0
    while trainee.done < trainee.steps:
        trainee.step()
        if first and time.monotonic() - noted > 1:
            (notes / "done").write_json(trainee.done)
            noted = time.monotonic()
        if trainee.done % training.checkpoint_every == 0 and trainee.done < trainee.steps:
            with tempfile.TemporaryDirectory() as folder:
                if first:
                    trainee.save(Path(folder))
                saved = ray_train.Checkpoint.from_directory(folder) if first else None
                ray_train.report({"step": trainee.done}, checkpoint=saved)
    if first:
        attempt = training.store.attempt(training.key)
        attempt.commit(trainee.finish(attempt) | {"resumed_at": resumed_at})


@contextmanager
def _following(note: Location, steps: int) -> Iterator[None]:
    """Show the progress that the first worker notes."""
    stop = threading.Event()

    def follow(advance: Callable[[], None]) -> None:
        shown = 0
        while not stop.wait(1):
            with suppress(OSError):
                for _ in range(shown, done := note.read_json()):
                    advance()
                shown = max(shown, done)

    with progress("train", steps) as advance:
        threading.Thread(target=follow, args=[advance], daemon=True).start()
        try:
            yield
        finally:
            stop.set()
