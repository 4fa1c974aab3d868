"""What a Ray Train worker does: it takes trainings, in turn or side by side, each from its last checkpoint."""

import ctypes
import gc
import ipaddress
import os
import platform
import secrets
import socket
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.keys import UnitKey
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.models.devices import require_gpu
from spanwise.tasks.models.training import Placement
from spanwise.tasks.rows import Row
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.trainee import Trainee, Training

_CHECKPOINT_SECONDS = 60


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
    import torch
    from ray import train as ray_train

    os.environ.update(credentials)
    torch.set_num_threads(reservation.cpus)
    keep_freed_memory()
    rank = ray_train.get_context().get_world_rank()
    workers = ray_train.get_context().get_world_size()
    if workers > 1:
        _join_workers(rank, workers, reservation.gpus)
    worker = _Worker(lane, rank, workers, reservation)
    while (number := worker.next_training()) is not None:
        worker.train_group(number)
        gc.collect()  # A network has cycles, and the next one's passes are sized by the memory that is free.


class _Worker:
    def __init__(self, lane: Lane, rank: int, workers: int, reservation: Reservation) -> None:
        self._lane = lane
        self._rank = rank
        self._workers = workers
        self._reservation = reservation
        self._running: dict[int, _Running] = {}

    def next_training(self) -> int | None:
        """Return the number of a training to run beside those that are running, if there is one."""
        import ray
        from torch import distributed

        lane = self._lane
        dealt = [None]
        while self._rank == 0:
            dealt = [number := ray.get(lane.dealer.take.remote(lane.number, list(self._running)))]
            if number is None or not lane.store.valid_output(lane.trainings[number].key):
                break  # Otherwise another job has done it, or a lane that was lost at the end.
        if self._workers > 1:
            distributed.broadcast_object_list(dealt, 0)
        return dealt[0]

    def train_group(self, first: int) -> None:
        """Run a training to its end, with as many others of its group as its team has room for."""
        make_team = self._lane.trainings[first].team
        share = self._reservation.gpus or self._reservation.cpus / (os.cpu_count() or 1)
        team = make_team(min(1, share)) if make_team else None
        self._begin(first)
        may_have_room = True
        while self._running:
            while team and may_have_room and team.has_room(self._trainees()):
                if (number := self.next_training()) is None:
                    break
                self._begin(number)
            if team:
                team.backward(self._trainees())
            before = len(self._running)
            for number in list(self._running):
                with self._giving_up(number):
                    if self._running[number].step():
                        del self._running[number]
            may_have_room = len(self._running) < before

    def _trainees(self) -> list[Trainee]:
        return [running.trainee for running in self._running.values()]

    def _begin(self, number: int) -> None:
        with self._giving_up(number):
            require_gpu(self._reservation.gpus)
            self._running[number] = _Running(self._lane, number, self._rank, self._workers)

    @contextmanager
    def _giving_up(self, number: int) -> Iterator[None]:
        import ray

        try:
            yield
        except OSError:
            raise
        except Exception as error:
            self._running.pop(number, None)
            peer_failed = isinstance(error, RuntimeError) and any(sign in str(error) for sign in ("gloo", "NCCL"))
            if self._workers == 1 or not peer_failed:
                ray.get(self._lane.dealer.give_up.remote(number, _for_the_user(error)))
            if self._workers > 1:  # The others are waiting for this one, so all must start again.
                raise


class _Running:
    """A training under way, with its reports, its checkpoints and its commit."""

    def __init__(self, lane: Lane, number: int, rank: int, workers: int) -> None:
        self._lane = lane
        self._number = number
        self._rank = rank
        self._training = lane.trainings[number]
        self._started = self._reported = self._saved = time.monotonic()
        self._points = 0
        self.trainee = self._training.begin(rank, workers)
        if checkpoint := lane.checkpoints.valid_output(self._training.key):
            with checkpoint.as_folder() as folder:
                self.trainee.restore(folder)
        self._resumed_at = self.trainee.done

    def step(self) -> bool:
        """Take a step, and return whether it was the last."""
        self.trainee.step()
        is_last = self.trainee.done >= self.trainee.steps
        if self._rank:
            return is_last
        now = time.monotonic()
        interval = self._training.checkpoint_every
        if is_last:
            self._commit()
        elif self.trainee.done % interval == 0 if interval else now - self._saved > _CHECKPOINT_SECONDS:
            _checkpoint(self.trainee, self._lane.checkpoints, self._training.key)
            self._saved = time.monotonic()
        if is_last or now - self._reported > 1:
            curves: list[Row] = getattr(self.trainee, "curves", [])
            grown = curves if len(curves) > self._points else []
            self._lane.dealer.report.remote(self._number, self.trainee.done, grown)
            self._points = len(curves)
            self._reported = now
        return is_last

    def _commit(self) -> None:
        attempt = self._lane.store.attempt(self._training.key)
        summary = self.trainee.finish(attempt)
        seconds = time.monotonic() - self._started
        attempt.commit(replace(summary, resumed_at=self._resumed_at, seconds=seconds, placement=_placement()))
        self._lane.checkpoints.remove(self._training.key)


def _for_the_user(error: Exception) -> SpanwiseError:
    known = isinstance(error, SpanwiseError)
    message = str(error) if known else f"training failed: {error}\n{traceback.format_exc()}"
    return (InputError if isinstance(error, InputError) else SpanwiseError)(redacted(message))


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


def keep_freed_memory() -> None:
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
