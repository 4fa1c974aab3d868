"""Balanced logistic regressions for all concepts together, streaming over blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from spanwise.tasks.concepts.datasets.stream import Block
from spanwise.tasks.concepts.fitting.lbfgs import minimise
from spanwise.tasks.concepts.fitting.probe import Scaling, skinny_product

# A sample's score in multiple-instance learning is logsumexp(4 s) / 4: its highest, shared with any close behind.
_SHARPNESS = 4.0
_TOLERANCE = 3e-4

# (block, its scores, the columns, their biases) -> (losses, gradients by score, gradients by bias)
_Loss = Callable[[Block, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Regression:
    """Minimises sum(weight x log loss) + penalty |w|^2 / 2, where each class has half of the total weight.

    That is scikit-learn's LogisticRegression(C=1 / penalty, fit_intercept=False, class_weight="balanced"). The
    solver works along the principal axes of `drawn`, a sample of states, which takes it far fewer passes.
    """

    blocks: Iterable[Block]
    scaling: Scaling
    drawn: Tensor
    penalty: float

    def on_tokens(self, labels: Callable[[Block, Tensor], Tensor], inside: Tensor, outside: Tensor) -> Tensor:
        """Return (width, columns). `labels` gives a block's for some columns, and the others count each class."""
        positive, negative = _class_weights(inside, outside)

        def loss(block: Block, scores: Tensor, columns: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            losses, slopes = _log_loss(scores, labels(block, columns), positive[columns], negative[columns])
            return losses, slopes, torch.zeros_like(losses)

        return self._solve(loss, inside + outside)

    def on_samples(self, concepts: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
        """Return (width, columns) for `concepts` that are labelled on samples alone.

        Fit each sample's top tokens to its label. This needs a bias, which a threshold later stands in for.
        """
        positive, negative = _class_weights(inside, outside)

        def loss(block: Block, scores: Tensor, columns: Tensor, biases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            highest = block.highest(scores)
            owners = block.owners
            shares = scores.sub_(highest[owners]).mul_(_SHARPNESS).clamp_min_(-60).exp_()
            totals = block.total(shares)
            pooled = highest + totals.log() / _SHARPNESS + biases
            labels = block.sample_labels[:, concepts[columns]]
            losses, slopes = _log_loss(pooled, labels, positive[columns], negative[columns])
            return losses, shares.mul_((slopes / totals)[owners]), slopes.sum(0)

        return self._solve(loss, inside + outside)

    def _solve(self, loss: _Loss, counts: Tensor) -> Tensor:
        scaled = self.scaling(self.drawn)
        variances, axes = torch.linalg.eigh((scaled.T @ scaled).double() / len(scaled))
        variances = variances.clamp_min(1e-6 * variances.max() + 1e-12)
        centre = self.scaling.centre
        radius = self.scaling.radius

        def objective(points: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
            # The scaling is applied to the few scores, and never to the many states.
            weights = (axes @ points[:-1] / radius).float()
            biases = points[-1].float()
            offsets = centre @ weights
            total, along, shift, bias = (points.new_zeros(size, len(columns)) for size in (1, len(axes), 1, 1))
            for block in self.blocks:
                scores = skinny_product(block.directions, weights).mul_(block.norms).sub_(offsets)
                losses, slopes, bias_slopes = loss(block, scores, columns, biases)
                total += losses
                shift += slopes.sum(0)
                bias += bias_slopes
                along += (slopes.mul_(block.norms).T @ block.directions).T
            return total[0], torch.cat([axes.T @ (along - centre[:, None] * shift) / radius, bias])

        one = variances.new_ones(1)
        ridge = torch.cat([one.expand(len(axes)) * self.penalty, one * 1e-6])[:, None]
        solution = minimise(objective, torch.cat([variances, one])[:, None] * counts / 4, ridge, _TOLERANCE)
        return (axes @ solution[:-1]).float()


def _class_weights(inside: Tensor, outside: Tensor) -> tuple[Tensor, Tensor]:
    return (inside + outside) / (2 * inside.clamp_min(1)), (inside + outside) / (2 * outside.clamp_min(1))


def _log_loss(scores: Tensor, labels: Tensor, positive: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's weighted loss, and its gradient. An unknown label has no weight."""
    labels = labels.float()
    inside = labels.clamp_min(0)
    weights = torch.addcmul(negative, inside, positive - negative).mul_(labels.clamp_max_(0).add_(1))
    losses = functional.binary_cross_entropy_with_logits(scores, inside, weights, reduction="none")
    return losses.sum(0), scores.sigmoid().sub_(inside).mul_(weights)
