"""The workers that share one trial: each takes a share of the examples, and may hold a share of the frozen weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from transformers.modeling_layers import GradientCheckpointingLayer

from spanwise.storage.errors import SpanwiseError
from spanwise.tasks.models.additions import backbone_of
from spanwise.tasks.models.devices import device

Item = TypeVar("Item")


@dataclass(frozen=True)
class Peers:
    rank: int = 0
    workers: int = 1
    sharded: bool = False

    @property
    def share(self) -> slice:
        """This worker's items of any list."""
        return slice(self.rank, None, self.workers)

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the workers."""
        if self.workers > 1:
            for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                pending.wait()

    def gather(self, share: list[Item]) -> list[Item]:
        """Return the list of which each worker has its `share`."""
        shares = [share] * self.workers
        if self.workers > 1:
            distributed.all_gather_object(shares, share)
        return [shares[index % self.workers][index // self.workers] for index in range(sum(map(len, shares)))]

    @contextmanager
    def in_step(self, idle_pass: Callable[[], object]) -> Iterator[None]:
        """Within this, each pass through a sharded model must be made within `one_pass`.

        Such a pass gathers each block from all the workers, so one that has run out of work makes `idle_pass`es until
        all have.
        """
        yield
        while self.sharded and _is_anyone_at_work(False):
            with _never_retried():
                idle_pass()

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        """Have the other workers of a sharded model make a pass too."""
        if self.sharded:
            _is_anyone_at_work(True)
        with _never_retried() if self.sharded else nullcontext():
            yield


def _is_anyone_at_work(has_work: bool) -> bool:
    at_work = torch.tensor([int(has_work)], device=device())
    distributed.all_reduce(at_work)
    return bool(at_work)


@contextmanager
def _never_retried() -> Iterator[None]:
    """The other workers are in the middle of a pass, so this one cannot try a smaller one."""
    try:
        yield
    except torch.OutOfMemoryError:
        remedy = "Pass --gradient-checkpointing, more --train-workers or a lower --max-length."
        raise SpanwiseError(f"a pass of the sharded model does not fit on the GPU.\n{remedy}") from None


def shard(network: Any) -> None:
    """Leave each worker a share of the frozen weights of each block, by FSDP, and move all to this worker's device.

    What is trained is small, and stays whole in every worker. So do the embeddings.
    """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device().type, (distributed.get_world_size(),))
    backbone = backbone_of(network)
    blocks = [module for module in backbone.modules() if isinstance(module, GradientCheckpointingLayer)]
    frozen = {weight for block in blocks for weight in block.parameters() if not weight.requires_grad}
    whole = set(network.parameters()) - frozen
    del frozen  # So that each block's weights are freed as soon as it is sharded.
    for weight in (*whole, *network.buffers()):
        weight.data = weight.data.to(device())
    for module in (*blocks, backbone):
        fully_shard(module, mesh=mesh, ignored_params=whole, reshard_after_forward=True)
