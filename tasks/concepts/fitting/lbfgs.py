"""L-BFGS on many independent problems at once, so that one pass over the data serves them all."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from spanwise.tasks.rounds import Rounds

# (points (size, some), those columns' numbers) -> (losses (some,), gradients (size, some))
Objective = Callable[[Tensor, Tensor], Rounds[tuple[Tensor, Tensor]]]

_HISTORY = 20
MOST_PASSES = 150
_SUFFICIENT = 1e-4
# A rare class, weighted up, bends the loss more than the data's covariance says, so a whole first step overshoots.
_FIRST_STEP = 0.25
# A column that stops with a step below this has not converged: no step along its direction lowered its loss.
_SMALLEST_STEP = 2.0**-10


@dataclass(frozen=True)
class Solution:
    points: Tensor  # (size, columns)
    converged: Tensor  # (columns,)


def minimise(
    objective: Objective, curvature: Tensor, ridge: Tensor, tolerance: float, at_zero: tuple[Tensor, Tensor] | None
) -> Rounds[Solution]:
    """Minimise objective(x) + sum(ridge x^2) / 2 for each column of x, from zero.

    curvature: (size, columns), about the diagonal of the objective's Hessian at zero. Its scale is refitted each step.
    ridge: (size, 1). A column stops once its next step promises less than `tolerance` of its loss, and of what it has
    gained so far. The second matters where the ridge allows little gain, and the first alone would stop it at zero.
    at_zero: the objective there, if it is known without a pass.
    """

    def evaluate(points: Tensor, columns: Tensor) -> Rounds[tuple[Tensor, Tensor]]:
        losses, gradients = yield from objective(points, columns)
        return losses + (ridge * points**2).sum(0) / 2, gradients + ridge * points

    x = torch.zeros_like(curvature)
    active = torch.arange(curvature.shape[1], device=curvature.device)
    solution = x.clone()
    history = deque[tuple[Tensor, Tensor, Tensor]](maxlen=_HISTORY)
    loss, gradient = at_zero or (yield from evaluate(x, active))
    first_loss = loss
    converged = torch.zeros_like(loss, dtype=torch.bool)
    scale = torch.ones_like(loss)
    step = torch.full_like(loss, _FIRST_STEP)
    for _ in range(MOST_PASSES):
        direction = -_inverse_hessian(gradient, history, scale * curvature + ridge)
        slope = (gradient * direction).sum(0)
        is_close = -slope * step <= tolerance * torch.minimum(loss, first_loss[active] - loss)
        converged[active] = is_close & (step >= _SMALLEST_STEP)
        unfinished = ~is_close & (step >= _SMALLEST_STEP**2) & slope.isfinite()
        if not unfinished.all():
            # So short a step needs no pass to check it.
            solution[:, active] = torch.where(is_close & (step == 1), x + direction, x)
            active, x, loss, gradient, scale, step, curvature, direction, slope = (
                each[..., unfinished] for each in (active, x, loss, gradient, scale, step, curvature, direction, slope)
            )
            history = deque(((s[:, unfinished], y[:, unfinished], rho[unfinished]) for s, y, rho in history), _HISTORY)
        if not len(active):
            break
        new_loss, new_gradient = yield from evaluate(x + step * direction, active)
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
    return Solution(solution, converged)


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
