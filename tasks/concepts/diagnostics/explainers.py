"""Attributing a window's alignment with a target to its tokens."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from captum import attr
from captum._utils.models.linear_model import SkLearnRidge
from captum.attr._core.lime import get_exp_kernel_similarity_function
from torch import Tensor, nn
from torch.nn import functional

from spanwise.tasks.concepts.encoders.encoder import Encoder, Window, pass_size
from spanwise.tasks.concepts.fitting.probe import Scaling

# LIME and KernelSHAP fit a weight to each feature, so neighbouring tokens share one beyond this many.
_MOST_FEATURES = 64
_RISE_CELLS = 7
_INTEGRATION_STEPS = 16
_CURVE_STEPS = 8


class Perturbable:
    """A window whose tokens can be faded out: a mask mixes each one's embedding with that of a blank.

    states: its tokens' at each layer, if they are at hand. The model then runs only when a mask is tried.
    """

    def __init__(
        self,
        encoder: Encoder,
        window: Window,
        grid: tuple[int, int] | None,
        scalings: Mapping[int, Scaling],
        states: Mapping[int, Tensor] | None = None,
    ) -> None:
        self.grid = grid
        self.tokens = len(window.rows)
        self._encoder = encoder
        self._window = window
        self._scalings = scalings
        self._seen: dict[bytes, dict[int, Tensor]] = {}
        if states:
            self.whole = {layer: scaling(states[layer]).cpu() for layer, scaling in scalings.items()}
            return
        with torch.no_grad():
            self.whole = {layer: z[0] for layer, z in self.scaled(torch.ones(1, self.tokens), *scalings).items()}

    @cached_property
    def _blank(self) -> Tensor:
        with torch.no_grad():
            return self._encoder.forward([self._encoder.blank(self._window)], [0])[0]

    def in_passes(self, work: Callable[[int], Tensor]) -> Tensor:
        """Return `work(batch)` at the largest batch of masks that fits. `work` must be able to start again."""
        size = pass_size(self._encoder, gradients=True)
        return size.run(lambda tokens: work(max(1, tokens // self._window.length)))

    def scaled(self, masks: Tensor, *layers: int) -> dict[int, Tensor]:
        """Return z as (batch, tokens, width) for each of `layers`, under `masks` (batch, tokens)."""
        rows = torch.from_numpy(self._window.rows)
        blank = self._blank  # Now, and not within the pass that it is for.

        def fade(states: Tensor) -> Tensor:
            kept = masks.new_ones(states.shape[:2]).index_copy(1, rows, masks).to(states)[..., None]
            return kept * states + (1 - kept) * blank

        by_layer = self._encoder.forward([self._window] * len(masks), layers, fade)
        states = {layer: each[:, rows].float() for layer, each in by_layer.items()}
        return {layer: self._scalings[layer](each).cpu() for layer, each in states.items()}

    def mean_directions(self, masks: Tensor, layer: int) -> Tensor:
        """Return (batch, width), which gives the alignment with any target. So no mask is ever run twice."""
        return self.in_passes(partial(self._mean_directions, masks, layer))

    @torch.no_grad()
    def _mean_directions(self, masks: Tensor, layer: int, batch: int) -> Tensor:
        keys = [mask.numpy().tobytes() for mask in masks]
        fresh = list({key: mask for key, mask in zip(keys, masks, strict=True) if key not in self._seen}.items())
        for start in range(0, len(fresh), batch):
            chosen = dict(fresh[start : start + batch])
            by_layer = self.scaled(torch.stack(list(chosen.values())), *self._scalings)
            means = {number: _mean_direction(z) for number, z in by_layer.items()}
            self._seen |= {key: {n: each[row] for n, each in means.items()} for row, key in enumerate(chosen)}
        return torch.stack([self._seen[key][layer] for key in keys])


@dataclass(frozen=True)
class Alignment:
    """The objective: the mean cosine of a perturbed window's tokens, at `layer`, with the unit vector `target`."""

    window: Perturbable
    layer: int
    target: Tensor

    def __call__(self, masks: Tensor) -> Tensor:
        return self.window.mean_directions(masks.float(), self.layer) @ self.target

    def explain(self, explainer: str, perturbations: int, seed: int) -> Tensor:
        """Return (tokens,). With one seed, every target and concept sees the same perturbations."""
        if self.window.tokens == 1:
            return torch.ones(1)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            return _EXPLAINERS[explainer](self, perturbations).detach().float().reshape(-1)

    def areas(self, attributions: Tensor) -> tuple[float, float]:
        """Return the mean alignment while tokens are inserted, and while they are deleted, highest first."""
        ranks = attributions.argsort(descending=True, stable=True).argsort()
        shares = torch.linspace(0, 1, min(_CURVE_STEPS, len(ranks)) + 1)
        top = ranks < (shares * len(ranks)).round()[:, None]
        return float(torch.trapezoid(self(top), shares)), float(torch.trapezoid(self(~top), shares))


def _mean_direction(z: Tensor) -> Tensor:
    return functional.normalize(z, dim=-1).mean(-2)


def _cosine(alignment: Alignment, _: int) -> Tensor:
    return functional.normalize(alignment.window.whole[alignment.layer], dim=1) @ alignment.target


def _surrogate(method: attr.Lime, window: Perturbable, perturbations: int) -> Tensor:
    rows, columns = window.grid or (1, window.tokens)
    side = math.isqrt(_MOST_FEATURES)
    down = min(rows, side)
    across = min(columns, side if window.grid else _MOST_FEATURES)
    features = (torch.arange(rows) * down // rows)[:, None] * across + torch.arange(columns) * across // columns
    options = {"feature_mask": features.reshape(1, -1), "n_samples": perturbations, "perturbations_per_eval": 256}
    return method.attribute(torch.ones(1, window.tokens), baselines=0.0, **options)


def _lime(alignment: Alignment, perturbations: int) -> Tensor:
    """With the original's ridge and similarity weights. Captum's default lasso would zero effects this small."""
    method = attr.Lime(alignment, SkLearnRidge(alpha=1.0), get_exp_kernel_similarity_function("cosine", 0.25))
    return _surrogate(method, alignment.window, perturbations)


def _kernelshap(alignment: Alignment, perturbations: int) -> Tensor:
    return _surrogate(attr.KernelShap(alignment), alignment.window, perturbations)


def _rise(alignment: Alignment, perturbations: int) -> Tensor:
    """Each token's mean alignment over the masks that keep it, less the mean over all. An image's masks are smooth."""
    if alignment.window.grid:
        rows, columns = alignment.window.grid
        spare = [math.ceil(side / _RISE_CELLS) for side in (rows, columns)]
        cells = torch.bernoulli(torch.full((perturbations, 1, _RISE_CELLS + 1, _RISE_CELLS + 1), 0.5))
        large = functional.interpolate(cells, (rows + spare[0], columns + spare[1]), mode="bilinear")[:, 0]
        shifts = zip(large, *(torch.randint(most + 1, (perturbations,)) for most in spare), strict=True)
        masks = torch.stack([mask[top : top + rows, left : left + columns].flatten() for mask, top, left in shifts])
    else:
        masks = torch.bernoulli(torch.full((perturbations, alignment.window.tokens), 0.5))
    values = alignment(masks)
    return (values - values.mean()) @ masks / masks.sum(0).clamp_min(1e-9)


def _integrated_gradients(alignment: Alignment, _: int) -> Tensor:
    window = alignment.window
    layer = alignment.layer
    method = attr.IntegratedGradients(lambda m: _mean_direction(window.scaled(m, layer)[layer]) @ alignment.target)
    kept = torch.ones(1, window.tokens)
    return window.in_passes(lambda batch: method.attribute(kept, n_steps=_INTEGRATION_STEPS, internal_batch_size=batch))


def _grad_cam(alignment: Alignment, _: int) -> Tensor:
    """At the detector's own layer, whose dimensions are the channels."""
    tap = nn.Identity()
    states = alignment.window.whole[alignment.layer].T[None].clone().requires_grad_()
    method = attr.LayerGradCam(lambda z: _mean_direction(tap(z).mT) @ alignment.target, tap)
    return method.attribute(states, relu_attributions=True)


_EXPLAINERS: dict[str, Callable[[Alignment, int], Tensor]] = {
    "cosine": _cosine,
    "lime": _lime,
    "kernelshap": _kernelshap,
    "rise": _rise,
    "integrated-gradients": _integrated_gradients,
    "grad-cam": _grad_cam,
    "random": lambda alignment, _: torch.rand(alignment.window.tokens),
}
