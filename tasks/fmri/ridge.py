"""Cross-validated ridge for many voxels, with a scale for each feature so that groups can have penalties of their own.

With X the features and s their scales, the weights minimise |y - X w|^2 + penalty |w / s|^2. The design is
decomposed once for each fold. After that a voxel needs only its products with the features, X'y, and a penalty's
held-out error is a quadratic form in the weights, so no prediction is ever formed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

# An axis with less than this share of the largest variance is rounding, as a repeated or an empty column leaves.
_NEGLIGIBLE = 1e-8
_BANDS = 8
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Basis:
    """The principal axes of some rows of the scaled design, with the scales folded in.

    held_out: for the other rows Z = X @ axes, either Z itself or, if `is_gram`, Z'Z.
    """

    axes: Tensor  # (features, rank)
    variances: Tensor  # (rank,)
    held_out: Tensor
    is_gram: bool

    def weights(self, products: Tensor, penalties: Tensor) -> Tensor:
        """Return the ridge weights of each voxel at its penalty.

        products: (features, voxels) X'y; penalties: (voxels,) -> (features, voxels)
        """
        return self.axes @ ((self.axes.T @ products) / (self.variances[:, None] + penalties))

    def errors(self, fitted: Tensor, held_out: Tensor, penalties: Tensor) -> Tensor:
        """Return (penalties, voxels): the held-out squared error, less that of predicting zero.

        fitted, held_out: (features, voxels), X'y over the rows that were decomposed, and over the others.
        """
        along = self.axes.T @ fitted
        shrinks = 1 / (self.variances + penalties[:, None])
        errors = -2 * shrinks @ (along * (self.axes.T @ held_out))
        if not self.is_gram:
            return errors + torch.stack([((self.held_out * shrink) @ along).square_().sum(0) for shrink in shrinks])
        # By symmetry only the upper triangle is needed, which in bands is little over half of the work.
        upper = self.held_out.triu() + self.held_out.triu(1)
        for first, last in pairwise(torch.linspace(0, len(along), _BANDS + 1).long().tolist()):
            for error, shrink in zip(errors, shrinks, strict=True):
                band = (upper[first:last, first:] * shrink[first:]) @ along[first:]
                error += shrink[first:last] @ band.mul_(along[first:last])
        return errors


class FoldedDesign:
    def __init__(self, features: Tensor, folds: Tensor) -> None:
        """features: (rows, features); folds: (rows,) numbered from 0."""
        self._features = features
        self._folds = folds

    def bases(self, scales: Tensor) -> Iterator[Basis]:
        """Yield a basis without each fold in turn, and last one of all the rows."""
        scales = scales.to(self._features.device, torch.float64)
        for fold in range(int(self._folds.max()) + 2):
            left_out = self._folds == fold
            tall = len(scales) <= int((~left_out).sum())
            variances, axes = self._from_column_gram(fold, scales) if tall else self._from_row_gram(~left_out, scales)
            axes = (scales[:, None] * axes).float()
            is_gram = tall and 2 * int(left_out.sum()) > len(variances)
            held_out = axes.T @ self._grams[fold].float() @ axes if is_gram else self._features[left_out] @ axes
            yield Basis(axes, variances.float(), held_out, is_gram)

    @cached_property
    def _grams(self) -> list[Tensor]:
        """Each fold's own. That of the rest is the total less this."""
        grams = []
        for fold in range(int(self._folds.max()) + 1):
            chunks = (self._features[rows] for rows in (self._folds == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE))
            grams.append(torch.stack([chunk.T @ chunk for chunk in chunks]).sum(0, dtype=torch.float64))
        return grams

    def _from_column_gram(self, fold: int, scales: Tensor) -> tuple[Tensor, Tensor]:
        gram = sum(of_fold for number, of_fold in enumerate(self._grams) if number != fold)
        return _significant(scales[:, None] * gram * scales)

    def _from_row_gram(self, rows: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        scaled = self._features[rows] * scales
        variances, vectors = _significant(scaled @ scaled.T)
        return variances, scaled.T @ vectors / variances.sqrt()


def cross_validate(bases: Iterable[Basis], products: Tensor, penalties: Tensor) -> Tensor:
    """Return (penalties, voxels): `Basis.errors`, summed. `products` is each fold's X'y: (folds, features, voxels)."""
    total = products.sum(0)
    folds = zip(bases, products, strict=False)
    return torch.stack([basis.errors(total - held_out, held_out, penalties) for basis, held_out in folds]).sum(0)


def _significant(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(symmetric)
    kept = values > _NEGLIGIBLE * values[-1].clamp_min(0)
    return values[kept], vectors[:, kept]
