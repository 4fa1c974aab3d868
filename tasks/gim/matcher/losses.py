"""How far a student's vectors are from what its teacher expects.

student: (windows, length, dimensions), and teacher: (windows, length, sketch size), both of unit length. Each loss is
a mean over windows, so splitting a batch between workers changes nothing.
"""

import torch
from torch import Tensor
from torch.nn import functional

_TEMPERATURE = 0.1


def embedding_loss(student: Tensor, teacher: Tensor, projection: Tensor) -> Tensor:
    """Return one minus the mean cosine with the teacher under `projection` (sketch size, dimensions)."""
    return 1 - (student * functional.normalize(teacher @ projection, dim=-1)).sum(-1).mean()


def pairwise_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the cross-entropy on the teacher's nearest other position, plus the reverse KL over all the others."""
    of_student = _neighbours(student)
    of_teacher = _neighbours(teacher)
    nearest = -of_student.gather(-1, of_teacher.argmax(-1, keepdim=True)).mean()
    return nearest + (of_student.exp() * (of_student - of_teacher)).sum(-1).mean()


def main_directions(teacher: Tensor, dimensions: int) -> Tensor:
    """Return the projection that best keeps the dot products of `teacher` (positions, sketch size)."""
    return torch.linalg.eigh(teacher.T @ teacher).eigenvectors[:, -dimensions:].contiguous()


def _neighbours(vectors: Tensor) -> Tensor:
    """Return (windows, length, length - 1): each position's log-probabilities over the others of its window."""
    windows, length, _ = vectors.shape
    others = ~torch.eye(length, dtype=torch.bool, device=vectors.device)
    return ((vectors @ vectors.mT)[:, others].view(windows, length, length - 1) / _TEMPERATURE).log_softmax(-1)
