"""What a Ray Train worker does: it takes trainings in turn, each from its last checkpoint."""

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
from typing import Any, Protocol

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import Attempt, UnitStore
from spanwise.tasks.models.devices import require_gpu
from spanwise.tasks.models.training import Placement, TrainingSummary
from spanwise.workflows.engine.reservations import Reservation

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
    cost: float = 1  # Against the other trainings', since the costliest go first.


@dataclass(frozen=True)
class Lane:
    """One Ray Train run: its number, the `Dealer` that it asks for trainings, and where it leaves their results."""

    number: int
    dealer: Any
    trainings: Sequence[Training]
    store: UnitStore
    checkpoints: UnitStore


def work(lane: Lane, reservation: Reservation, credentials: dict[str, str]) -> None:
    """Run trainings until none is left. An error that trying again cannot mend is noted, and the next one begins."""
    import ray
    import torch
    from ray import train as ray_train

    os.environ.update(credentials)
    torch.set_num_threads(reservation.cpus)
    _keep_freed_memory()
    rank = ray_train.get_context().get_world_rank()
    workers = ray_train.get_context().get_world_size()
    if workers > 1:
        _join_workers(rank, workers, reservation.gpus)
    while (number := _next_training(lane, rank, workers)) is not None:
        try:
            require_gpu(reservation.gpus)
            _train(lane, number, rank, workers)
        except OSError:
            raise
        except Exception as error:
            peer_failed = isinstance(error, RuntimeError) and any(sign in str(error) for sign in ("gloo", "NCCL"))
            if workers == 1 or not peer_failed:
                ray.get(lane.dealer.give_up.remote(number, _for_the_user(error)))
            if workers > 1:  # The others are waiting for this one, so all must start again.
                raise


def _next_training(lane: Lane, rank: int, workers: int) -> int | None:
    import ray
    from torch import distributed

    dealt = [None]
    while rank == 0:
        dealt = [number := ray.get(lane.dealer.take.remote(lane.number))]
        if number is None or not lane.store.valid_output(lane.trainings[number].key):
            break  # Otherwise another job has done it, or a lane that was lost at the end.
    if workers > 1:
        distributed.broadcast_object_list(dealt, 0)
    return dealt[0]


def _for_the_user(error: Exception) -> SpanwiseError:
    known = isinstance(error, SpanwiseError)
    message = str(error) if known else f"training failed: {error}\n{traceback.format_exc()}"
    return (InputError if isinstance(error, InputError) else SpanwiseError)(redacted(message))


def _train(lane: Lane, number: int, rank: int, workers: int) -> None:
    training = lane.trainings[number]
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
            lane.dealer.report.remote(number, trainee.done)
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
        lane.dealer.report.remote(number, trainee.done)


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
