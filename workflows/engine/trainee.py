"""What a Ray Train worker does: it takes trainings in turn, each from its last checkpoint."""

from __future__ import annotations

import ctypes
import ipaddress
import os
import platform
import secrets
import socket
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import Attempt, UnitStore
from spanwise.tasks.models.training import Placement, TrainingSummary

_CHECKPOINT_SECONDS = 60


class Trainee(Protocol):
    """One worker's part of a training. It knows nothing of Ray. Only the first worker saves and finishes."""

    steps: int
    done: int

    def step(self) -> None:
        """Train on one batch."""

    def save(self, folder: Path) -> None:
        """Write a checkpoint to `folder`."""

    def restore(self, folder: Path) -> None:
        """Go on from the checkpoint in `folder`."""

    def finish(self, attempt: Attempt) -> TrainingSummary:
        """Write the result, and return its summary."""


@dataclass(frozen=True)
class Training:
    """`key` must hash everything that can change the result. `begin` takes a worker's rank and their number."""

    key: UnitKey
    begin: Callable[[int, int], Trainee]
    steps: int
    checkpoint_every: int | None  # In steps; None is once a minute.
    cost: float = 1  # Against the other trainings', to share them out evenly.


@dataclass(frozen=True)
class Lane:
    """The trainings that one Ray Train run takes in turn, and where they leave their traces."""

    trainings: Sequence[Training]
    store: UnitStore
    checkpoints: UnitStore
    notes: Location

    @property
    def progress(self) -> Location:
        """The file with the number of steps that the lane has done."""
        return self.notes / "steps"

    def pending(self) -> list[Training]:
        """Return the trainings that have neither finished nor failed."""
        return [each for each in self.trainings if not (self.store.valid_output(each.key) or self.failure(each))]

    def failure(self, training: Training) -> SpanwiseError | None:
        """Return why a training was given up, if it was."""
        if not (self.notes / training.key).is_file():
            return None
        note = (self.notes / training.key).read_json()
        return (InputError if note["input"] else SpanwiseError)(note["message"])

    def give_up(self, training: Training, error: SpanwiseError) -> None:
        """Note that a training has failed, so that it is not tried again in this run."""
        (self.notes / training.key).write_json(
            {"input": isinstance(error, InputError), "message": redacted(str(error))}
        )


def work(lane: Lane, pending: Sequence[Training], threads: int, gpus: float, credentials: dict[str, str]) -> None:
    """Run `pending`. An error that trying again cannot mend is noted, and the next training begins."""
    import torch
    from ray import train as ray_train

    os.environ.update(credentials)
    torch.set_num_threads(threads)
    _keep_freed_memory()
    rank = ray_train.get_context().get_world_rank()
    workers = ray_train.get_context().get_world_size()
    if workers > 1:
        _join_workers(rank, workers, gpus)
    for training in pending:
        try:
            _train(lane, training, rank, workers)
        except OSError:
            raise
        except Exception as error:
            peer_failed = isinstance(error, RuntimeError) and any(sign in str(error) for sign in ("gloo", "NCCL"))
            if workers == 1 or not peer_failed:
                unknown = SpanwiseError(f"training failed: {error}\n{traceback.format_exc()}")
                lane.give_up(training, error if isinstance(error, SpanwiseError) else unknown)
            if workers > 1:  # The others are waiting for this one, so all must start again.
                raise


def _train(lane: Lane, training: Training, rank: int, workers: int) -> None:
    before = sum(each.steps for each in lane.trainings[: [each.key for each in lane.trainings].index(training.key)])
    started = noted = saved = time.monotonic()
    trainee = training.begin(rank, workers)
    if checkpoint := lane.checkpoints.valid_output(training.key):
        with checkpoint.as_folder() as folder:
            trainee.restore(folder)
    resumed_at = trainee.done
    while trainee.done < trainee.steps:
        trainee.step()
        if rank or trainee.done == trainee.steps:
            continue
        now = time.monotonic()
        interval = training.checkpoint_every
        if now - noted > 1:
            lane.progress.write_json(before + trainee.done)
            noted = now
        if trainee.done % interval == 0 if interval else now - saved > _CHECKPOINT_SECONDS:
            _checkpoint(trainee, lane.checkpoints, training.key)
            saved = time.monotonic()
    if rank == 0:
        attempt = lane.store.attempt(training.key)
        summary = trainee.finish(attempt)
        seconds = time.monotonic() - started
        attempt.commit(replace(summary, resumed_at=resumed_at, seconds=seconds, placement=_placement()))
        lane.checkpoints.remove(training.key)


def _placement() -> Placement:
    import ray

    context = ray.get_runtime_context()
    return Placement(context.get_node_id(), context.get_accelerator_ids().get("GPU", []))


def _checkpoint(trainee: Trainee, checkpoints: UnitStore, key: UnitKey) -> None:
    """Ray Train's own checkpoints belong to a run's name. These belong to a training, whichever run takes it next."""
    earlier = checkpoints.committed(key)
    attempt = checkpoints.attempt(key)
    with tempfile.TemporaryDirectory() as folder:
        trainee.save(Path(folder))
        attempt.write_folder(Path(folder))
    attempt.commit({"step": trainee.done})
    if earlier:
        earlier.folder.remove()


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting the next one in takes a fifth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        most_mappings = -4  # Both are from malloc.h.
        trim_threshold = -1
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, (1 << 31) - 1)


def _join_workers(rank: int, workers: int, gpus: float) -> None:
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
    backend = "nccl" if gpus == 1 and torch.cuda.is_available() else "gloo"  # NCCL wants one whole device each.
    distributed.init_process_group(backend, store=store, rank=rank, world_size=workers)
