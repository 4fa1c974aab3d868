"""Running a training loop with Ray Train: data-parallel, with checkpoints, and resumed where it stopped."""

from __future__ import annotations

import logging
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
from spanwise.workflows.engine.cluster import RETRIES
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
        from ray import train as ray_train
        from ray.train.torch import TorchConfig, TorchTrainer

        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        cpus = (
            1 if gpus else max(1, min(_MOST_THREADS, cluster.largest_node(), int(cluster.capacity("CPU")) // workers))
        )
        resources = {"CPU": cpus} | ({"GPU": gpus} if gpus else {})
        trainer = TorchTrainer(
            partial(_work, training, notes, cpus),
            scaling_config=ray_train.ScalingConfig(
                num_workers=workers, use_gpu=gpus > 0, resources_per_worker=resources
            ),
            # Ray would choose NCCL for logical GPUs too. This leaves the choice to each tensor's device.
            torch_config=TorchConfig(backend="cpu:gloo,cuda:nccl" if gpus and cluster.has_cuda() else "gloo"),
            run_config=ray_train.RunConfig(
                name=training.key,  # A run restores any checkpoint under its name.
                storage_path=checkpoints.path,
                storage_filesystem=checkpoints.filesystem,
                checkpoint_config=ray_train.CheckpointConfig(num_to_keep=1),
                failure_config=ray_train.FailureConfig(max_failures=RETRIES),
                worker_runtime_env=cluster.runtime_env,
            ),
        )
        with _following(notes / "done", training.steps):
            try:
                trainer.fit()
            except ray_train.TrainingFailedError as error:
                raise SpanwiseError(
                    f"training failed {RETRIES + 1} times: {error}\nRun again to go on from its last checkpoint."
                ) from None
        if (notes / "error").is_file():
            failure = (notes / "error").read_json()
            raise (InputError if failure["input"] else SpanwiseError)(failure["message"])
        output = training.store.committed(training.key)
        assert output
        (checkpoints / training.key).remove()
        return output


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
    context = ray_train.get_context()
    first = context.get_world_rank() == 0
    trainee = training.begin(context.get_world_rank(), context.get_world_size())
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
