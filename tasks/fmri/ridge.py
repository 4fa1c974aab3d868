"""Cross-validated ridge for many voxels, with a weighting of the groups of features so that each has its own penalty.

With X the features and s their groups' weightings, the weights minimise |y - X w|^2 + penalty sum(w^2 / s). A design is
decomposed once for each weighting, and the result serves any number of voxels. `GramRidge` is for a tall design,
with no more features than rows, and `KernelRidge` for a wide one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spanwise.tasks.fmri.products import product
from spanwise.tasks.fmri.shrinks import Shrinks

# An axis with less than this share of the largest variance is rounding, as a repeated or an empty column leaves.
_NEGLIGIBLE = 1e-8
# Equal variances are moved this share apart. It is the root of float64's precision, so a gap is safe to divide by.
_LEAST_GAP = 1e-8
_ROWS_AT_ONCE = 4096
_KERNEL_ROWS_AT_ONCE = 768
_VOXELS_AT_ONCE = 512


@dataclass(frozen=True)
class GramRidge:
    """The principal axes of a tall design without each fold in turn, and last of all its rows.

    A voxel needs only its products with the features, X'y, and no prediction is ever formed. With a its products along
    the axes, v their variances and G the held-out rows' Gram matrix there, the prediction's squared length is

        the sum over i and j of  a_i a_j G_ij / ((v_i + penalty) (v_j + penalty)).

    In partial fractions, the terms with i != j add up to twice the sum of a_i (C a)_i / (v_i + penalty), where
    C_ij = G_ij / (v_j - v_i). So one product with C serves every penalty.
    """

    penalties: Tensor
    axes: Tensor  # (folds + 1, features, features), with the weighting folded in. A negligible axis is zeros.
    variances: Tensor  # (folds + 1, features) float64, rising.
    held_out: Tensor  # (folds, features, features) G

    def errors(self, products: Tensor) -> Tensor:
        """Return (penalties, voxels): the held-out squared error over all folds, less that of predicting zero.

        products: (folds, features, voxels), each fold's X'y.
        """
        total = products.sum(0)
        errors = total.new_zeros(len(self.penalties), total.shape[1], dtype=torch.float64)
        for axes, variances, gram, of_fold in zip(self.axes, self.variances, self.held_out, products, strict=False):
            along = product(axes.T, total - of_fold).double()
            coupling = (gram / (variances - variances[:, None])).fill_diagonal_(0)
            linear = (coupling @ along).sub_(product(axes.T, of_fold)).mul_(along)
            shrinks = 1 / (variances + self.penalties[:, None])
            errors += 2 * shrinks @ linear + (shrinks.square() * gram.diagonal()) @ along.square_()
        return errors.float()

    def weights(self, products: Tensor, penalties: Tensor) -> Tensor:
        """Return (features, voxels) at each voxel's penalty. products: as for `errors`; penalties: (voxels,)."""
        along = product(self.axes[-1].T, products.sum(0))
        return product(self.axes[-1], along.div_(self.variances[-1, :, None].float() + penalties))


@dataclass(frozen=True)
class KernelRidge:
    """The eigenvectors of a wide design's kernel K, over all its rows. No fold needs a decomposition of its own.

    With H the inverse of K + penalty, a fold's held-out residuals r solve H[fold, fold] r = (H y)[fold].
    """

    penalties: Tensor
    vectors: Tensor  # (rows, rows)
    variances: Tensor  # (rows,)
    folds: Tensor  # (rows,)
    inverses: Tensor  # (penalties, rows, the largest fold's rows): of H[fold, fold], in that fold's rows.
    weighting: Tensor  # (features,)

    def errors(self, targets: Tensor) -> Tensor:
        """Return (penalties, voxels), as `GramRidge.errors` does. targets: (rows, voxels)."""
        along = product(self.vectors.T, targets)
        errors = targets.new_zeros(len(self.penalties), targets.shape[1])
        shrinks = Shrinks(self.variances, self.penalties)
        for rows in _fold_rows(self.folds):
            vectors = self.vectors[rows]
            inverses = self.inverses[:, rows, : len(rows)]
            for start in range(0, targets.shape[1], _VOXELS_AT_ONCE):
                voxels = slice(start, start + _VOXELS_AT_ONCE)
                observed = targets[rows, voxels]
                duals = shrinks.between(vectors, along[:, voxels])
                for error, residuals in zip(errors, map(product, inverses, duals), strict=True):
                    error[voxels] += (residuals - observed).mul_(residuals.add_(observed)).sum(0)
        return errors

    def weights(self, features: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
        """Return (features, voxels) at each voxel's penalty. features: (rows, features), as they were decomposed."""
        along = product(self.vectors.T, targets).div_(self.variances[:, None] + penalties)
        return product(features.T, product(self.vectors, along)).mul_(self.weighting[:, None])


def is_wide(rows: int, features: int) -> bool:
    """Return whether a design of this shape is solved through its kernel."""
    return features > rows


def decompose(
    features: Tensor, folds: Tensor, widths: Sequence[int], weightings: Tensor, penalties: Tensor
) -> Iterator[GramRidge] | Iterator[KernelRidge]:
    """Yield the design's decomposition under each weighting.

    features: (rows, features), in groups of `widths`; folds: (rows,), from 0; weightings: (weightings, groups).
    """
    solver = _kernel_ridges if is_wide(*features.shape) else _gram_ridges
    return solver(features, folds, widths, weightings.to(features.device), penalties.to(features))


def _gram_ridges(
    features: Tensor, folds: Tensor, widths: Sequence[int], weightings: Tensor, penalties: Tensor
) -> Iterator[GramRidge]:
    grams = [_gram(features, rows) for rows in _fold_rows(folds)]
    total = sum(grams[1:], grams[0])
    for weighting in weightings:
        scales = _by_feature(weighting, widths).double().sqrt()
        axes = features.new_empty(len(grams) + 1, len(scales), len(scales))
        variances = scales.new_empty(len(grams) + 1, len(scales))
        for fold, left_out in enumerate([*grams, 0]):
            values, vectors = torch.linalg.eigh(scales[:, None] * (total - left_out) * scales)
            least = (_NEGLIGIBLE * values[-1]).clamp_min(1e-30)
            axes[fold] = scales[:, None] * vectors * (values > least)
            variances[fold] = _distinct(values.clamp_min(least))
        held_out = [product(each.T, product(gram.float(), each)) for each, gram in zip(axes, grams, strict=False)]
        # The partial fractions cancel only if G is symmetric to the last bit.
        yield GramRidge(penalties, axes, variances, torch.stack([(gram + gram.T) / 2 for gram in held_out]))


def _kernel_ridges(
    features: Tensor, folds: Tensor, widths: Sequence[int], weightings: Tensor, penalties: Tensor
) -> Iterator[KernelRidge]:
    kernels = [_lower_kernel(group) for group in features.split(list(widths), dim=1)]
    fold_rows = _fold_rows(folds)
    for weighting in weightings:
        kernel = sum(share * of_group for share, of_group in zip(weighting.tolist(), kernels, strict=True))
        variances, vectors = torch.linalg.eigh(kernel)
        variances.clamp_min_(0)
        inverses = features.new_zeros(len(penalties), len(features), max(map(len, fold_rows)))
        shrinks = Shrinks(variances, penalties)
        for rows in fold_rows:
            for inverse, block in zip(inverses, shrinks.between(vectors[rows], vectors[rows].T), strict=True):
                inverse[rows, : len(rows)] = torch.linalg.inv(block.double()).float()
        yield KernelRidge(penalties, vectors, variances, folds, inverses, _by_feature(weighting, widths).float())


def _fold_rows(folds: Tensor) -> list[Tensor]:
    return [(folds == fold).nonzero()[:, 0] for fold in range(int(folds.max()) + 1)]


def _by_feature(weighting: Tensor, widths: Sequence[int]) -> Tensor:
    return weighting.repeat_interleave(torch.tensor(widths, device=weighting.device))


def _lower_kernel(features: Tensor) -> Tensor:
    """Return `features @ features.T` on and below its diagonal, which is all that `eigh` reads."""
    kernel = features.new_zeros(len(features), len(features))
    for start in range(0, len(features), _KERNEL_ROWS_AT_ONCE):
        stop = start + _KERNEL_ROWS_AT_ONCE
        kernel[start:stop, :stop] = product(features[start:stop], features[:stop].T)
    return kernel


def _gram(features: Tensor, rows: Tensor) -> Tensor:
    chunks = (features[some] for some in rows.split(_ROWS_AT_ONCE))
    return torch.stack([product(chunk.T, chunk) for chunk in chunks]).sum(0, dtype=torch.float64)


def _distinct(rising: Tensor) -> Tensor:
    """Raise each positive value, as little as will put it `_LEAST_GAP` of itself above the one before."""
    steps = (1 + _LEAST_GAP) ** torch.arange(len(rising)).to(rising)
    return (rising / steps).cummax(0).values * steps
