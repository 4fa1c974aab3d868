"""Decomposing each model's design once, and fitting and scoring every model on one block of voxels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from spanwise.storage.filesystem.arrays import Floats, read_rows
from spanwise.storage.keys import keyed
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri import statistics
from spanwise.tasks.fmri.groups import ROWS, GroupSummary, delayed
from spanwise.tasks.fmri.plan import Groups, Models, Split, weightings
from spanwise.tasks.fmri.responses import VALID, Responses, read_voxels
from spanwise.tasks.fmri.ridge import Basis, FoldedDesign, cross_validate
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
        decomposing = 12 * rows * features + 8 * (folds + 4) * min(rows, features) ** 2
        return max(decomposing, 4 * (2 * folds + 6) * features * voxels)

    def story(self, number: int, groups: Sequence[str]) -> Tensor:
        """Return (volumes, features) of `groups` for one story of the split."""
        rows = range(*self.split.starts[number : number + 2])
        by_group = [delayed(read_rows(self.groups[group].folder / ROWS, rows), self.delays) for group in groups]
        return torch.from_numpy(np.hstack(by_group)).to(device())

    def observed(self, number: int, voxels: range) -> Tensor:
        """Return (volumes, voxels) of the responses to one story of the split."""
        return torch.from_numpy(read_voxels(self.responses[number], voxels)).to(device())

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

    error: Tensor  # (voxels,) as `cross_validate` gives it.
    weights: Tensor  # (features, voxels)
    penalties: Tensor  # (groups, voxels)


def write_bases(design: Design, groups: Groups, search: Search, attempt: Attempt) -> None:
    """Write the decomposition of one model's design, for each weighting and each fold."""
    features = torch.cat([design.story(number, groups) for number in range(len(design.split.train))])
    folded = FoldedDesign(features, torch.from_numpy(design.split.row_folds()).to(device()))
    for number, weighting in enumerate(search.of(groups)):
        scales = torch.from_numpy(np.repeat(np.sqrt(weighting), list(map(design.width, groups))))
        for fold, basis in enumerate(folded.bases(scales)):
            tensors = {name: torch.as_tensor(value).cpu().contiguous() for name, value in vars(basis).items()}
            attempt.write(f"{number}-{fold}.safetensors", save(tensors))


def fit_block(
    design: Design, bases: Mapping[Groups, Output], voxels: range, search: Search, scoring: Scoring, attempt: Attempt
) -> None:
    """Write the main model's weights, and for each model of `Models.fitted` and each test story the voxels' scores."""
    split = design.split
    models = design.models
    all_groups = models.groups
    products, power = _products(design, voxels)
    fits = {
        groups: _fit(bases[groups], products[:, design.columns(groups, all_groups)], groups, search)
        for groups in models.fitted
    }
    valid = np.all([story.read_array(VALID)[voxels.start : voxels.stop] for story in design.responses], axis=0)
    test_stories = range(len(split.train), len(split.stories))
    tested = [(n, design.story(n, all_groups), design.observed(n, voxels)) for n in test_stories]
    by_score: dict[str, list[Tensor]] = {"cv_r2": [], "r": [], "p": [], "resampled": []}
    for model in models.fitted:
        weights, penalties, error = _best(design, model, {groups: fits[groups] for groups in models.within(model)})
        if model == models.main:
            attempt.write_array(WEIGHTS, (weights.cpu().numpy() * valid).T)
            chosen = penalties
        by_score["cv_r2"].append(-error / power.clamp_min(1e-30))
        for number, features, observed in tested:
            predicted = features[:, design.columns(model, all_groups)] @ weights
            seed = scoring.seed ^ crc32(split.stories[number].name.encode())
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


def _products(design: Design, voxels: range) -> tuple[Tensor, Tensor]:
    """Return each fold's X'y as (folds, features, voxels), and y'y, holding one story at a time."""
    folds = design.split.row_folds()
    starts = design.split.starts
    products = torch.zeros(folds.max() + 1, sum(map(design.width, design.models.groups)), len(voxels), device=device())
    power = torch.zeros(len(voxels), device=device())
    for number in range(len(design.split.train)):
        features = design.story(number, design.models.groups)
        observed = design.observed(number, voxels)
        of_story = folds[starts[number] : starts[number + 1]]
        for fold in np.unique(of_story):
            rows = slice(*np.searchsorted(of_story, [fold, fold + 1]))
            products[fold].addmm_(features[rows].T, observed[rows])
        power += observed.square().sum(0)
    return products, power


def _fit(bases: Output, products: Tensor, groups: Groups, search: Search) -> _Fit:
    def basis(number: int, fold: int) -> Basis:
        tensors = load((bases.folder / f"{number}-{fold}.safetensors").read_bytes())
        return Basis(**{name: bool(each) if name == "is_gram" else each.to(device()) for name, each in tensors.items()})

    tried = search.of(groups)
    penalties = products.new_tensor(search.penalties)
    total = products.sum(0)
    folds = len(products)
    errors = [cross_validate((basis(n, fold) for fold in range(folds)), products, penalties) for n in range(len(tried))]
    error, best = torch.cat(errors).min(0)
    weighting = best // len(penalties)
    penalty = penalties[best % len(penalties)]
    weights = torch.empty_like(total)
    for number in weighting.unique().tolist():
        chosen = weighting == number
        weights[:, chosen] = basis(number, folds).weights(total[:, chosen], penalty[chosen])
    return _Fit(error, weights, penalty / products.new_tensor(tried)[weighting].T)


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
