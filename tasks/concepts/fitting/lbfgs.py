"""L-BFGS on many independent problems at once, so that one pass over the data serves them all."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

# (points (size, some), those columns' numbers) -> (losses (some,), gradients (size, some))
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_HISTORY = 20
_MOST_PASSES = 150
_SUFFICIENT = 1e-4
# A rare class, weighted up, bends the loss more than the data's covariance says, so a whole first step overshoots.
_FIRST_STEP = 0.25


def minimise(objective: Objective, curvature: Tensor, ridge: Tensor, tolerance: float) -> Tensor:
    """Minimise objective(x) + sum(ridge x^2) / 2 for each column of x, from zero. Return x.

    curvature: (size, columns), about the diagonal of the objective's Hessian at zero. Its scale is refitted each step.
    ridge: (size, 1). A column stops once its next step promises less than `tolerance` of its loss.
    """

    def evaluate(points: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        losses, gradients = objective(points, columns)
        return losses + (ridge * points**2).sum(0) / 2, gradients + ridge * points

    x = torch.zeros_like(curvature)
    active = torch.arange(curvature.shape[1], device=curvature.device)
    solution = x.clone()
    history = deque[tuple[Tensor, Tensor, Tensor]](maxlen=_HISTORY)
    loss, gradient = evaluate(x, active)
    scale = torch.ones_like(loss)
    step = torch.full_like(loss, _FIRST_STEP)
    for _ in range(_MOST_PASSES):
        direction = -_inverse_hessian(gradient, history, scale * curvature + ridge)
        slope = (gradient * direction).sum(0)
        unfinished = -slope * step > tolerance * loss
        if not unfinished.all():
            active, x, loss, gradient, scale, step, curvature, direction, slope = (
                each[..., unfinished] for each in (active, x, loss, gradient, scale, step, curvature, direction, slope)
            )
            history = deque(((s[:, unfinished], y[:, unfinished], rho[unfinished]) for s, y, rho in history), _HISTORY)
        if not len(active):
            break
        new_loss, new_gradient = evaluate(x + step * direction, active)
        better = new_loss <= loss + _SUFFICIENT * step * slope
        # A step that failed still tells the curvature along it.
        s = step * direction
        y = new_gradient - gradient
        bend = (s * y).sum(0)
        history.append((s, y, torch.where(bend > 0, 1 / bend, 0)))
        y_less_ridge = y - ridge * s
        fitted = (y_less_ridge**2 / curvature).sum(0) / (s * y_less_ridge).sum(0)
        scale = torch.where(better & (fitted > 0) & fitted.isfinite(), fitted, scale)
        x, loss, gradient = (
            torch.where(better, new, old) for new, old in ((x + s, x), (new_loss, loss), (new_gradient, gradient))
        )
        step = torch.where(better, 1, step / 2)
        solution[:, active] = x
    return solution


def _inverse_hessian(gradient: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]], diagonal: Tensor) -> Tensor:
    """The two-loop recursion, column by column. A pair whose `rho` is zero has no effect."""
    weights = []
    for s, y, rho in reversed(history):
        weights.append(rho * (s * gradient).sum(0))
        gradient = gradient - weights[-1] * y
    result = gradient / diagonal
    for s, y, rho in history:
        result = result + (weights.pop() - rho * (y * result).sum(0)) * s
    return result
