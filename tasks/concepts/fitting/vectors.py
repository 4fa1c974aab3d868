"""Fitting concept vectors on the training split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from spanwise.tasks.concepts.datasets.labels import Concept
from spanwise.tasks.concepts.datasets.stream import Block, Stream
from spanwise.tasks.concepts.fitting.kmeans import kmeans
from spanwise.tasks.concepts.fitting.lbfgs import Solution
from spanwise.tasks.concepts.fitting.logistic import Axes, Regression, cluster_loss, sample_loss, token_loss
from spanwise.tasks.concepts.fitting.probe import Probe, Scaling
from spanwise.tasks.concepts.fitting.recipe import Fault, Recipe
from spanwise.tasks.concepts.fitting.sae import load_sae
from spanwise.tasks.models.devices import device
from spanwise.tasks.rounds import Rounds, run_in_process

# Clusters, and their separators, are fitted on this many tokens each, drawn at random. FAISS asks for 39 or more.
_TOKENS_FOR_A_CLUSTER = 40
_TOKENS_FOR_AN_AXIS = 8
_PARTS_FOR_THE_AXES = 32
_SAMPLE_CLUSTERS = 50
_NARROWINGS = 3
_ROWS_IN_A_BLOCK = 512
# States that differ by less than this share of their norm are one state, as far as float16 has kept them.
_LEAST_SPREAD = 1e-4


@dataclass(frozen=True)
class Candidates:
    probe: Probe
    owners: Sequence[int] | None  # Each column's concept. Without them, any concept may take any column.
    faults: Sequence[Fault | None] = ()  # Of each column, if they are known.


@dataclass(frozen=True)
class _Moments:
    """Sums over some states: of those in each concept and last of all (concepts + 1, width), and of squared norms."""

    sums: Tensor
    squares: Tensor
    tokens: Tensor  # (2, concepts): how many have each concept, and how many are known not to.
    samples: Tensor
    count: int

    def gaps(self, concepts: Tensor) -> Tensor | None:
        """Return (width, concepts), the mean inside each less that outside; unless a class is empty or not known."""
        inside, outside = self.tokens[:, concepts]
        if (inside + outside < self.count).any() or not (inside * outside).all():
            return None
        return self.sums[concepts].T / inside - (self.sums[-1] - self.sums[concepts]).T / outside


def vector_rounds(train: Stream, concepts: Sequence[Concept], recipe: Recipe) -> Rounds[Candidates]:
    """Return the vectors that the concepts may choose from, on the CPU. Each pass over the states is a round."""
    if recipe.sae and recipe.vector == "sae":
        return Candidates(load_sae(recipe.sae).to("cpu"), None)
    groups = train.groups()
    needs_axes = train.pooled or recipe.vector.endswith("linear")
    results = yield [*(partial(_moments, group) for group in groups), *[partial(_axes, train)] * needs_axes]
    moments = _Moments(*map(sum, zip(*(vars(each).values() for each in results[: len(groups)]), strict=True)))
    centre = moments.sums[-1] / train.tokens
    radius = (moments.squares / train.tokens).sqrt().clamp_min(1e-30)
    if train.pooled:
        # Whole samples' states may share nearly all of their norm, and the penalty would then allow no vector.
        spread = results[-1].variances.sum().clamp_min(0).sqrt()
        if spread < _LEAST_SPREAD * radius:
            probe = Probe(centre.float(), radius.float(), torch.zeros(len(centre), len(concepts)))
            return Candidates(probe, range(len(concepts)), ["zero"] * len(concepts))
        radius = spread
    scaling = Scaling(centre.float(), radius.float())
    located = torch.tensor([concept.located or train.pooled for concept in concepts])
    if recipe.vector == "mean":
        sums = (moments.sums[:-1] - centre * moments.tokens[0, :, None]).T / radius
        solution = yield from _means(groups, scaling, sums.float(), located)
    elif recipe.vector == "linear":
        solution = yield from _separators(Regression(groups, scaling, results[-1], recipe.penalty), moments, located)
    else:
        (solution,) = yield [partial(_clusters, train, scaling, results[-1] if needs_axes else None, recipe)]
    cosine = recipe.vector in ("mean", "kmeans")
    vectors = functional.normalize(solution.points, dim=0) if cosine else solution.points
    owners = None if recipe.vector.startswith("kmeans") else range(len(concepts))
    states = zip(vectors.any(0).tolist(), solution.converged.tolist(), strict=True)
    faults: list[Fault | None] = ["zero" if not moved else None if ended else "unconverged" for moved, ended in states]
    return Candidates(Probe(scaling.centre, scaling.radius, vectors, cosine), owners, faults)


def _moments(group: Stream) -> _Moments:
    sums = squares = tokens = samples = torch.tensor(0.0, dtype=torch.float64)
    for block in group:
        members = functional.pad((block.labels.T == 1).float(), (0, 0, 0, 1), value=1)
        sums = sums + block.accumulate(members).double()
        squares = squares + block.norms.double().square().sum()
        tokens = tokens + _count_classes(block.labels)
        samples = samples + _count_classes(block.sample_labels)
    return _Moments(sums.cpu(), squares.cpu(), tokens.cpu(), samples.cpu(), group.tokens)


def _count_classes(labels: Tensor) -> Tensor:
    return torch.stack([(labels == 1).sum(0), (labels == 0).sum(0)])


def _axes(train: Stream) -> Axes:
    step = -(-len(train.parts) // _PARTS_FOR_THE_AXES)
    some = train if step == 1 else replace(train, parts=train.parts[::step])
    return Axes.of(some.draw(_TOKENS_FOR_AN_AXIS * train.width, 0))


def _means(groups: Sequence[Stream], scaling: Scaling, sums: Tensor, located: Tensor) -> Rounds[Solution]:
    """Without token labels, start from all the positive samples' tokens, and narrow to the top one of each."""
    for _ in range(0 if located.all() else _NARROWINGS):
        probe = Probe(scaling.centre, scaling.radius, sums, cosine=True)
        narrowed = yield [partial(_sum_top_tokens, group, probe) for group in groups]
        sums = torch.where(located, sums, torch.stack(narrowed).sum(0))
    return Solution(sums, torch.ones_like(located))


def _sum_top_tokens(group: Stream, probe: Probe) -> Tensor:
    probe = probe.to(device())
    sums = torch.zeros_like(probe.vectors)
    for block in group:
        scores = probe(block.states)
        top = (scores == block.highest(scores)[block.owners]) & (block.labels == 1)
        sums += probe.scaling(block.states).T @ top.float()
    return sums.cpu()


def _separators(regression: Regression, moments: _Moments, located: Tensor) -> Rounds[Solution]:
    whole = Solution(torch.zeros(moments.sums.shape[1], len(located)), torch.ones_like(located))
    for chosen, loss, counts in ((located, token_loss, moments.tokens), (~located, sample_loss, moments.samples)):
        if len(targets := chosen.nonzero()[:, 0]):
            gaps = moments.gaps(targets) if loss is token_loss else None
            inside, outside = counts[:, targets].float()
            solution = yield from regression.solve(loss, targets, inside, outside, gaps)
            whole.points[:, targets] = solution.points
            whole.converged[targets] = solution.converged
    return whole


def _clusters(train: Stream, scaling: Scaling, axes: Axes | None, recipe: Recipe) -> Solution:
    """Return the centroids, or a separator of each cluster from all the others."""
    wanted = min(_SAMPLE_CLUSTERS, recipe.clusters) if train.pooled else recipe.clusters
    drawn = train.draw(max(4096, _TOKENS_FOR_A_CLUSTER * wanted), recipe.seed)
    scaled = Scaling(scaling.centre.to(device()), scaling.radius.to(device()))(drawn)
    centroids, members = kmeans(scaled, max(1, min(wanted, len(drawn) // 2)), recipe.seed >> 1)
    if recipe.vector == "kmeans" or axes is None:
        return Solution(centroids.T.cpu(), torch.ones(len(centroids), dtype=torch.bool))
    _, members, sizes = members.unique(return_inverse=True, return_counts=True)
    stored = drawn.cpu().numpy()
    blocks = []
    for rows in torch.arange(len(drawn)).split(_ROWS_IN_A_BLOCK):
        labels = members[rows, None]
        ones = torch.ones_like(labels)
        blocks.append(Block(stored, rows.numpy(), ones.float(), labels, labels, ones[:, 0]))
    inside = sizes.float().cpu()
    regression = Regression([blocks], scaling, axes, recipe.penalty)
    return run_in_process(regression.solve(cluster_loss, torch.arange(len(inside)), inside, len(drawn) - inside))
