"""Balanced logistic regressions for all concepts together. A pass over the states is a round, with a call a group."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from spanwise.tasks.concepts.datasets.stream import Block
from spanwise.tasks.concepts.fitting.lbfgs import Solution, minimise
from spanwise.tasks.concepts.fitting.probe import Scaling
from spanwise.tasks.models.devices import device
from spanwise.tasks.rounds import Rounds

# A sample's score in multiple-instance learning is logsumexp(4 s) / 4: its highest, shared with any close behind.
_SHARPNESS = 4.0
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Problems:
    """(columns,) each: the label that a column learns, the weights of its two classes, and its bias."""

    targets: Tensor
    positive: Tensor
    negative: Tensor
    biases: Tensor


# (block, its scores (columns, tokens), problems) -> (losses, gradients by score, gradients by bias)
Loss = Callable[[Block, Tensor, Problems], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Axes:
    """The principal axes (width, width) of some states, and the variance along each."""

    directions: Tensor
    variances: Tensor

    @classmethod
    def of(cls, states: Tensor) -> "Axes":
        """Return the axes of `states` (rows, width), on the CPU."""
        centred = states - states.mean(0)
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(states))
        return cls(directions.cpu().double(), variances.cpu().double())


@dataclass(frozen=True)
class Regression:
    """Minimises sum(weight x log loss) + penalty |w|^2 / 2, where each class has half of the total weight.

    That is scikit-learn's LogisticRegression(C=1 / penalty, fit_intercept=False, class_weight="balanced"). The
    solver works along `axes`, which takes it far fewer passes. Its tensors are on the CPU, and a pass's on any device.
    """

    groups: Sequence[Iterable[Block]]
    scaling: Scaling
    axes: Axes
    penalty: float

    def solve(
        self, loss: Loss, targets: Tensor, inside: Tensor, outside: Tensor, gaps: Tensor | None = None
    ) -> Rounds[Solution]:
        """Return the vectors (width, columns) for `targets`. `inside` and `outside` count each one's two classes.

        gaps: (width, columns), the mean state inside less the mean outside. With `token_loss` they save a pass.
        """
        counts = inside + outside
        positive = counts / (2 * inside.clamp_min(1))
        negative = counts / (2 * outside.clamp_min(1))
        axes = self.axes.directions
        centre = self.scaling.centre.double()
        radius = self.scaling.radius.double()
        variances = self.axes.variances / radius**2
        variances = variances.clamp_min(1e-6 * variances.max() + 1e-12)

        def objective(points: Tensor, columns: Tensor) -> Rounds[tuple[Tensor, Tensor]]:
            # The scaling is applied to the few scores, and never to the many states.
            weights = (axes @ points[:-1] / radius).T.float()
            offsets = (weights.double() @ centre).float()
            problems = Problems(targets[columns], positive[columns], negative[columns], points[-1].float())
            sums = yield [partial(_sum_over, group, loss, weights, offsets, problems) for group in self.groups]
            total, shift, bias, along = torch.stack(sums).sum(0).T.split([1, 1, 1, len(axes)])
            return total[0], torch.cat([axes.T @ (along - centre[:, None] * shift) / radius, bias])

        one = variances.new_ones(1)
        ridge = torch.cat([one.expand(len(axes)) * self.penalty, one * 1e-6])[:, None]
        curvature = torch.cat([variances, one])[:, None] * counts / 4
        at_zero = None
        if gaps is not None:
            at_zero = (
                counts.double() * math.log(2),
                functional.pad(axes.T @ gaps * counts / (-4 * radius), (0, 0, 0, 1)),
            )
        solution = yield from minimise(objective, curvature, ridge, _TOLERANCE, at_zero)
        return Solution((axes @ solution.points[:-1]).float(), solution.converged)


def token_loss(block: Block, scores: Tensor, problems: Problems) -> tuple[Tensor, Tensor, Tensor]:
    """Fit each token to its label for the concept that is the column's target."""
    losses, slopes = _log_loss(scores, block.labels.T[problems.targets], problems)
    return losses, slopes, torch.zeros_like(losses)


def cluster_loss(block: Block, scores: Tensor, problems: Problems) -> tuple[Tensor, Tensor, Tensor]:
    """Fit each token to whether its one label, the number of its cluster, is the column's target."""
    losses, slopes = _log_loss(scores, problems.targets[:, None] == block.labels.T, problems)
    return losses, slopes, torch.zeros_like(losses)


def sample_loss(block: Block, scores: Tensor, problems: Problems) -> tuple[Tensor, Tensor, Tensor]:
    """Fit each sample's top tokens to its label. This needs a bias, which a threshold later stands in for."""
    by_token = scores.T.contiguous()
    highest = block.highest(by_token)
    owners = block.owners
    shares = by_token.sub_(highest[owners]).mul_(_SHARPNESS).clamp_min_(-60).exp_()
    totals = block.total(shares)
    pooled = highest + totals.log() / _SHARPNESS + problems.biases
    losses, slopes = _log_loss(pooled.T, block.sample_labels.T[problems.targets], problems)
    return losses, shares.mul_((slopes.T / totals)[owners]).T, slopes.sum(1)


def _sum_over(blocks: Iterable[Block], loss: Loss, weights: Tensor, offsets: Tensor, problems: Problems) -> Tensor:
    """Return (columns, 3 + width): the loss, and its gradients by the offset, by the bias and by the weights."""
    weights = weights.to(device())
    offsets = offsets.to(device())
    problems = Problems(*(each.to(device()) for each in vars(problems).values()))
    sums = weights.new_zeros(len(weights), 3 + weights.shape[1], dtype=torch.float64)
    for block in blocks:
        losses, slopes, bias_slopes = loss(block, block.project(weights).sub_(offsets[:, None]), problems)
        sums += torch.column_stack([losses, slopes.sum(1), bias_slopes, block.accumulate(slopes)])
    return sums.cpu()


def _log_loss(scores: Tensor, labels: Tensor, problems: Problems) -> tuple[Tensor, Tensor]:
    """Return each row's weighted loss, and its gradient. An unknown label has no weight."""
    labels = labels.float()
    inside = labels.clamp_min(0)
    negative = problems.negative[:, None]
    weights = (inside * (problems.positive[:, None] - negative)).add_(negative).mul_(labels.clamp_max_(0).add_(1))
    losses = functional.binary_cross_entropy_with_logits(scores, inside, weights, reduction="none")
    return losses.sum(1), scores.sigmoid().sub_(inside).mul_(weights)
