"""Decomposing each model's design once, and fitting and scoring every model on one block of voxels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from spanwise.storage.filesystem.arrays import Floats, Ints, read_rows
from spanwise.storage.keys import keyed
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri import statistics
from spanwise.tasks.fmri.groups import ROWS, GroupSummary, delayed
from spanwise.tasks.fmri.plan import Groups, Models, Split, weightings
from spanwise.tasks.fmri.products import product
from spanwise.tasks.fmri.responses import VALID, Responses, read_voxels
from spanwise.tasks.fmri.ridge import GramRidge, KernelRidge, decompose, is_wide
from spanwise.tasks.models.devices import device

SCORES = "scores.safetensors"
WEIGHTS = "weights.npy"


@dataclass(frozen=True)
class Design:
    """One subject's features and responses for the stories of one split, and the models to fit to them."""

    split: Split
    models: Models
    responses: Sequence[Responses]
    groups: Mapping[str, Output[GroupSummary]]
    delays: Sequence[int]

    def width(self, group: str) -> int:
        """Return the number of a group's features: its columns at every delay."""
        return self.groups[group].summary.columns * len(self.delays)

    def memory(self, voxels: int) -> int:
        """Return about the most bytes that it takes to decompose all the groups, or to fit a block of `voxels`."""
        features = sum(map(self.width, self.models.groups))
        rows = len(self.split.row_folds())
        folds = int(self.split.row_folds().max()) + 1
        decomposing = 8 * rows * features + 8 * (3 * folds + 4) * min(rows, features) ** 2
        return decomposing + 4 * (2 * folds + 6) * features * voxels

    def is_wide(self, groups: Sequence[str]) -> bool:
        """Return whether a model has more features than training volumes."""
        return is_wide(len(self.split.row_folds()), sum(map(self.width, groups)))

    def story(self, number: int, groups: Sequence[str]) -> Tensor:
        """Return (volumes, features) of `groups` for one story of the split."""
        rows = range(*self.split.starts[number : number + 2])
        by_group = [delayed(read_rows(self.groups[group].folder / ROWS, rows), self.delays) for group in groups]
        return torch.from_numpy(np.hstack(by_group)[self.split.used(number)]).to(device())

    def training(self, groups: Sequence[str]) -> Tensor:
        """Return (volumes, features) of `groups` for all the training stories."""
        return torch.cat([self.story(number, groups) for number in range(len(self.split.train))])

    def observed(self, number: int, voxels: range) -> Tensor:
        """Return (volumes, voxels) of the responses to one story of the split."""
        return torch.from_numpy(read_voxels(self.responses[number], voxels)[self.split.used(number)]).to(device())

    def columns(self, groups: Sequence[str], among: Sequence[str]) -> Tensor:
        """Return where the columns of `groups` lie among those of `among`."""
        starts = dict(zip(among, np.cumsum([0, *map(self.width, among)]).tolist(), strict=False))
        return torch.cat([starts[group] + torch.arange(self.width(group), device=device()) for group in groups])


@keyed("penalties weightings seed")
@dataclass(frozen=True)
class Search:
    penalties: Sequence[float]
    weightings: int
    seed: int

    def of(self, groups: Groups) -> Floats:
        """Return the (weightings, groups) to try for one model."""
        return weightings(groups, self.weightings, self.seed)


@keyed("block permutations seed")
@dataclass(frozen=True)
class Scoring:
    block: int  # The volumes that stay together.
    permutations: int
    seed: int


@dataclass(frozen=True)
class _Fit:
    """Each voxel's best fit of one set of groups."""

    error: Tensor  # (voxels,) as `GramRidge.errors` gives it.
    weights: Tensor  # (features, voxels)
    penalties: Tensor  # (groups, voxels)


class _Training:
    """One block of voxels over the training stories: as X'y for the tall models, and as it is for the wide ones."""

    def __init__(self, design: Design, voxels: range) -> None:
        self.design = design
        self._voxels = voxels
        tall = (model for model in design.models.fitted if not design.is_wide(model))
        self._groups = list(dict.fromkeys(group for model in tall for group in model))
        folds = design.split.row_folds()
        shape = folds.max() + 1, sum(map(design.width, self._groups)), len(voxels)
        self._products = torch.zeros(shape, device=device())
        self.power = torch.zeros(len(voxels), device=device())  # y'y
        start = 0
        for number in range(len(design.split.train)):  # One story at a time.
            observed = design.observed(number, voxels)
            self.power += observed.square().sum(0)
            if self._groups:
                self._add(design.story(number, self._groups), observed, folds[start : start + len(observed)])
            start += len(observed)

    def products(self, groups: Groups) -> Tensor:
        """Return each fold's X'y, as (folds, features, voxels)."""
        return self._products[:, self.design.columns(groups, self._groups)]

    @cached_property
    def targets(self) -> Tensor:
        """(volumes, voxels)"""
        return torch.cat([self.design.observed(number, self._voxels) for number in range(len(self.design.split.train))])

    def _add(self, features: Tensor, observed: Tensor, folds: Ints) -> None:
        for fold in np.unique(folds):
            rows = slice(*np.searchsorted(folds, [fold, fold + 1]))
            self._products[fold] += product(features[rows].T, observed[rows])


def write_bases(design: Design, groups: Groups, search: Search, attempt: Attempt) -> None:
    """Write the decomposition of one model's design, for each weighting."""
    folds = torch.from_numpy(design.split.row_folds()).to(device())
    tried = torch.from_numpy(search.of(groups)), torch.tensor(search.penalties)
    for number, ridge in enumerate(decompose(design.training(groups), folds, [*map(design.width, groups)], *tried)):
        tensors = {name: tensor.cpu().contiguous() for name, tensor in vars(ridge).items()}
        attempt.write(f"{number}.safetensors", save(tensors))


def fit_block(
    design: Design, bases: Mapping[Groups, Output], voxels: range, search: Search, scoring: Scoring, attempt: Attempt
) -> None:
    """Write the main model's weights, and for each model of `Models.fitted` and each test story the voxels' scores."""
    split = design.split
    models = design.models
    all_groups = models.groups
    training = _Training(design, voxels)
    fits = {groups: _fit(bases[groups], training, groups, search) for groups in models.fitted}
    valid = np.all([story.read_array(VALID)[voxels.start : voxels.stop] for story in design.responses], axis=0)
    test_stories = range(len(split.train), len(split.stories))
    tested = [(n, design.story(n, all_groups), design.observed(n, voxels)) for n in test_stories]
    by_score: dict[str, list[Tensor]] = {"cv_r2": [], "r": [], "p": [], "resampled": []}
    for model in models.fitted:
        weights, penalties, error = _best(design, model, {groups: fits[groups] for groups in models.within(model)})
        if model == models.main:
            attempt.write_array(WEIGHTS, (weights.cpu().numpy() * valid).T)
            chosen = penalties
        by_score["cv_r2"].append(-error / training.power.clamp_min(1e-30))
        for number, features, observed in tested:
            predicted = product(features[:, design.columns(model, all_groups)], weights)
            seed = scoring.seed ^ crc32(split.test_names[number - len(split.train)].encode())
            length = statistics.block_length(len(observed), scoring.block)
            by_score["r"].append(statistics.correlation(predicted, observed))
            resampled = statistics.resampled_correlations(predicted, observed, length, seed)
            by_score["resampled"].append(resampled[:, torch.from_numpy(valid)].sum(1))
            if model in models.reported:
                by_score["p"].append(statistics.permutation_p(predicted, observed, length, scoring.permutations, seed))
    scores = {name: torch.stack(rows) for name, rows in by_score.items()}
    scores |= {name: scores[name].unflatten(0, (-1, len(tested))) for name in ("r", "p", "resampled")}
    scores |= {"penalties": chosen, "valid": torch.from_numpy(valid)}
    attempt.write(SCORES, save({name: tensor.cpu().contiguous() for name, tensor in scores.items()}))


def _fit(bases: Output, training: _Training, groups: Groups, search: Search) -> _Fit:
    """Give each voxel its best weighting and penalty, and the weights there."""
    design = training.design
    kind = KernelRidge if design.is_wide(groups) else GramRidge
    responses = training.targets if kind is KernelRidge else training.products(groups)

    def ridge(number: int) -> Any:
        tensors = load((bases.folder / f"{number}.safetensors").read_bytes())
        return kind(**{name: tensor.to(device()) for name, tensor in tensors.items()})

    tried = search.of(groups)
    penalties = responses.new_tensor(search.penalties)
    error, best = torch.cat([ridge(number).errors(responses) for number in range(len(tried))]).min(0)
    weighting = best // len(penalties)
    penalty = penalties[best % len(penalties)]
    weights = responses.new_empty(sum(map(design.width, groups)), len(error))
    features = [design.training(groups)] if kind is KernelRidge else []
    for number in weighting.unique().tolist():
        chosen = weighting == number
        weights[:, chosen] = ridge(number).weights(*features, responses[..., chosen], penalty[chosen])
    return _Fit(error, weights, penalty / responses.new_tensor(tried)[weighting].T)


def _best(design: Design, model: Groups, fits: Mapping[Groups, _Fit]) -> tuple[Tensor, Tensor, Tensor]:
    """Give each voxel the fit with the least error. A group that this leaves out has no weights, and a NaN penalty."""
    error, best = torch.stack([fit.error for fit in fits.values()]).min(0)
    weights = torch.zeros_like(fits[model].weights)
    penalties = torch.full_like(fits[model].penalties, torch.nan)
    for number, (groups, fit) in enumerate(fits.items()):
        weights[design.columns(groups, model)] += fit.weights * (best == number)
        rows = [model.index(group) for group in groups]
        penalties[rows] = torch.where(best == number, fit.penalties, penalties[rows])
    return weights, penalties, error
