"""Correlations with a held-out story, their significance, and their resamples. Time moves only in whole blocks."""

import torch
from torch import Tensor
from torch.nn import functional

from spanwise.tasks.stats.intervals import resamples

_MOST_BLOCKS = 100
_FEWEST_BLOCKS = 4


def block_length(rows: int, wanted: int) -> int:
    """Return the volumes in a block: `wanted`, unless that makes too many blocks or too few."""
    return max(1, min(max(wanted, -(-rows // _MOST_BLOCKS)), rows // _FEWEST_BLOCKS))


def correlation(predicted: Tensor, observed: Tensor) -> Tensor:
    """Return each voxel's Pearson r, from two arrays of (rows, voxels). A constant prediction has 0."""
    return (_unit(predicted) * _unit(observed)).sum(0)


def permutation_p(predicted: Tensor, observed: Tensor, length: int, count: int, seed: int) -> Tensor:
    """Return the one-sided p of each voxel's r, among `count` orders of the observed blocks.

    The rows after the last whole block stay in place. Each pair of blocks is multiplied once, for all the orders.
    """
    blocks = len(observed) // length
    first, second = (_unit(each)[: blocks * length].reshape(blocks, length, -1) for each in (predicted, observed))
    pairs = torch.einsum("itv,jtv->ijv", first, second).reshape(blocks * blocks, -1).contiguous()
    orders = torch.rand(count, blocks, generator=torch.Generator().manual_seed(seed)).argsort(dim=1)
    chosen = (torch.cat([torch.arange(blocks)[None], orders]) + blocks * torch.arange(blocks)).to(pairs.device)
    actual = functional.embedding_bag(chosen[:1], pairs, mode="sum")
    as_high = sum((functional.embedding_bag(batch, pairs, mode="sum") >= actual).sum(0) for batch in chosen.split(512))
    return as_high / (count + 1)


def resampled_correlations(predicted: Tensor, observed: Tensor, length: int, seed: int) -> Tensor:
    """Return (resamples, voxels). A seed draws the same blocks for every model, so differences are paired."""
    x = _unit(predicted)
    y = _unit(observed)
    block = torch.arange(len(x), device=x.device) // length
    moments = torch.stack([torch.ones_like(x), x, y, x * x, y * y, x * y])
    sums = moments.new_zeros(len(moments), int(block[-1]) + 1, x.shape[1]).index_add_(1, block, moments)
    weights = torch.cat([torch.from_numpy(batch) for batch in resamples(sums.shape[1], seed)]).to(sums)
    n, sx, sy, sxx, syy, sxy = weights @ sums
    return (sxy - sx * sy / n) / ((sxx - sx**2 / n) * (syy - sy**2 / n)).clamp_min(1e-20).sqrt()


def _unit(values: Tensor) -> Tensor:
    return functional.normalize(values - values.mean(0), dim=0, eps=1e-20)
