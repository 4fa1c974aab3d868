"""K-means: FAISS's on a CPU, and the same iterations from the same start in torch on a GPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

ITERATIONS = 15


def kmeans(points: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return the centroids (count, width) of `points` (points, width), and the number of each point's centroid."""
    import faiss

    on_cpu = points.cpu().numpy()
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(points)}
    clustering = faiss.Kmeans(points.shape[1], count, niter=0 if points.is_cuda else ITERATIONS, seed=seed, **limits)
    clustering.train(on_cpu)
    centroids = torch.as_tensor(np.asarray(clustering.centroids), device=points.device)
    if points.is_cuda:
        return lloyd(points, centroids)
    return centroids, torch.as_tensor(clustering.assign(on_cpu)[1])


def lloyd(points: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centroids and the points' assignments after `ITERATIONS`. A cluster that is left empty stays put."""
    for _ in range(ITERATIONS):
        members = torch.cdist(points, centroids).argmin(1)
        membership = functional.one_hot(members, len(centroids)).to(points.dtype)  # Unlike `index_add`, repeatable.
        sizes = membership.sum(0)[:, None]
        centroids = torch.where(sizes > 0, membership.T @ points / sizes.clamp_min(1), centroids)
    return centroids, torch.cdist(points, centroids).argmin(1)
