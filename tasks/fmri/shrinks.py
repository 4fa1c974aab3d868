"""The products `left @ diag(1 / (variances + penalty)) @ right` at many penalties, for the work of about five.

Over a narrow band of variances, the curves 1 / (variance + penalty) of all penalties are mixtures of the same few. So
each band is multiplied once for each of those, and the results are mixed.
"""

import torch
from torch import Tensor

from spanwise.tasks.fmri.products import product

# More bands need fewer curves each, but leave more to mix.
_BANDS = 8
# A curve is kept if it is this share of the band's first, which leaves no more error than float32's rounding does.
_LEAST_SHARE = 1e-6


class Shrinks:
    def __init__(self, variances: Tensor, penalties: Tensor) -> None:
        """variances: (axes,), in order; penalties: (penalties,)."""
        self._curves = []  # For each band, (curves, its axes).
        mixtures = []
        for band in (1 / (variances.double() + penalties[:, None])).chunk(_BANDS, dim=1):
            sizes = band.norm(dim=1, keepdim=True)
            mixture, strengths, curves = torch.linalg.svd(band / sizes, full_matrices=False)
            kept = strengths > _LEAST_SHARE * strengths[0]
            self._curves.append(curves[kept].float())
            mixtures.append((sizes * mixture * strengths)[:, kept].float())
        self._mixtures = torch.cat(mixtures, dim=1)  # (penalties, all bands' curves)

    def between(self, left: Tensor, right: Tensor) -> Tensor:
        """Return (penalties, rows, columns). left: (rows, axes); right: (axes, columns)."""
        terms = left.new_empty(self._mixtures.shape[1], len(left), right.shape[1])
        by_band = terms.split([len(curves) for curves in self._curves])
        bands = zip(self._curves, left.chunk(_BANDS, dim=1), right.chunk(_BANDS), by_band, strict=True)
        for curves, of_left, of_right, of_band in bands:
            of_band.flatten(0, 1)[:] = product((of_left * curves[:, None]).flatten(0, 1), of_right)
        return torch.tensordot(self._mixtures, terms, 1)
