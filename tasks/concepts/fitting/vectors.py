"""Fitting concept vectors on the training split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from spanwise.tasks.concepts.datasets.labels import Concept
from spanwise.tasks.concepts.datasets.stream import Block, Stream
from spanwise.tasks.concepts.fitting.kmeans import kmeans
from spanwise.tasks.concepts.fitting.logistic import Regression
from spanwise.tasks.concepts.fitting.probe import Probe, Scaling
from spanwise.tasks.concepts.fitting.recipe import Recipe
from spanwise.tasks.concepts.fitting.sae import load_sae

# Clusters, and their separators, are fitted on this many tokens each, drawn at random. FAISS asks for 39 or more.
_TOKENS_FOR_A_CLUSTER = 40
_TOKENS_FOR_AN_AXIS = 8
_SAMPLE_CLUSTERS = 50
_ROUNDS = 3
_ROWS_IN_A_BLOCK = 512


@dataclass(frozen=True)
class Candidates:
    probe: Probe
    owners: Sequence[int] | None  # Each column's concept. Without them, any concept may take any column.


def fit_vectors(train: Stream, concepts: Sequence[Concept], recipe: Recipe) -> Candidates:
    """Return the vectors of one kind that the concepts may choose from."""
    if recipe.sae and recipe.vector == "sae":
        return Candidates(load_sae(recipe.sae), None)
    scaling, sums = _first_pass(train)
    located = torch.tensor([concept.located or train.pooled for concept in concepts], device=sums.device)
    if recipe.vector == "mean":
        vectors = _means(train, scaling, sums, located)
    elif recipe.vector == "linear":
        vectors = _separators(train, scaling, located, recipe.penalty)
    else:
        vectors = _clusters(train, scaling, recipe)
    cosine = recipe.vector in ("mean", "kmeans")
    vectors = functional.normalize(vectors, dim=0) if cosine else vectors
    owners = None if recipe.vector.startswith("kmeans") else range(len(concepts))
    return Candidates(Probe(scaling.centre, scaling.radius, vectors, cosine), owners)


def _first_pass(train: Stream) -> tuple[Scaling, Tensor]:
    """Return the scaling, and (width, concepts): the sum of z over each concept's tokens."""
    sums = torch.tensor(0.0, dtype=torch.float64)
    squares = torch.tensor(0.0, dtype=torch.float64)
    for block in train:
        members = functional.pad((block.labels == 1).float(), (0, 1), value=1)
        sums = sums + ((members * block.norms).T @ block.directions).T.double()
        squares = squares + block.norms.double().square().sum()
    centre = sums[:, -1] / train.tokens
    radius = (squares / train.tokens).sqrt().clamp_min(1e-30)
    inside = torch.as_tensor(train.counts()[0], device=sums.device)
    return Scaling(centre.float(), radius.float()), ((sums[:, :-1] - centre[:, None] * inside) / radius).float()


def _means(train: Stream, scaling: Scaling, sums: Tensor, located: Tensor) -> Tensor:
    """Without token labels, start from all the positive samples' tokens, and narrow to the top one of each."""
    for _ in range(0 if located.all() else _ROUNDS):
        probe = Probe(scaling.centre, scaling.radius, sums, cosine=True)
        narrowed = torch.zeros_like(sums)
        for block in train:
            scores = probe(block.states)
            top = (scores == block.highest(scores)[block.owners]) & (block.labels == 1)
            narrowed += scaling(block.states).T @ top.float()
        sums = torch.where(located, sums, narrowed)
    return sums


def _separators(train: Stream, scaling: Scaling, located: Tensor, penalty: float) -> Tensor:
    def counts(stream: Stream, concepts: Tensor) -> list[Tensor]:
        return [torch.as_tensor(count, device=located.device).float()[concepts] for count in stream.counts()]

    drawn = train.draw(_TOKENS_FOR_AN_AXIS * len(scaling.centre), 0)
    regression = Regression(train, scaling, drawn, penalty)
    vectors = scaling.centre.new_zeros(len(scaling.centre), len(located))
    if len(on_tokens := located.nonzero()[:, 0]):
        vectors[:, on_tokens] = regression.on_tokens(
            lambda block, columns: block.labels[:, on_tokens[columns]], *counts(train, on_tokens)
        )
    if len(on_samples := (~located).nonzero()[:, 0]):
        vectors[:, on_samples] = regression.on_samples(on_samples, *counts(replace(train, pooled=True), on_samples))
    return vectors


def _clusters(train: Stream, scaling: Scaling, recipe: Recipe) -> Tensor:
    """Return the centroids, or a separator of each cluster from all the others."""
    wanted = min(_SAMPLE_CLUSTERS, recipe.clusters) if train.pooled else recipe.clusters
    drawn = train.draw(max(4096, _TOKENS_FOR_A_CLUSTER * wanted), recipe.seed)
    centroids, members = kmeans(scaling(drawn), max(1, min(wanted, len(drawn) // 2)), recipe.seed >> 1)
    if recipe.vector == "kmeans":
        return centroids.T
    _, members, sizes = members.unique(return_inverse=True, return_counts=True)
    blocks = [
        Block(states, states.new_ones(len(states), 1), clusters[:, None], clusters[:, None], torch.ones_like(clusters))
        for states, clusters in zip(drawn.split(_ROWS_IN_A_BLOCK), members.split(_ROWS_IN_A_BLOCK), strict=True)
    ]
    regression = Regression(blocks, scaling, drawn, recipe.penalty)
    inside = sizes.float()
    return regression.on_tokens(lambda block, columns: block.labels == columns, inside, len(drawn) - inside)
