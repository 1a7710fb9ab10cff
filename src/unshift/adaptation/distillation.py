"""Feature distillation (Romero et al. 2015): the student's features should also predict the teacher's embeddings.

A few hundred labels say little of what makes images alike. The embeddings say much more.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from unshift.evidence.graph import narrowed

_COMPONENTS = 64


def principal_directions(vectors: Tensor) -> Tensor:
    """Unit vectors in the embeddings' leading principal components."""
    return normalize(vectors @ torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -_COMPONENTS:], dim=1)


class FeatureLoss(nn.Module):
    """One less the cosine, after a linear map that starts as the ridge regression from `features` to `targets`."""

    centre: Tensor
    length: Tensor

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        super().__init__()
        features = narrowed(features)
        self.register_buffer("centre", features.mean(0))
        self.register_buffer("length", (features - self.centre).norm(dim=1).mean().clamp_min(1e-12))
        scaled = (features - self.centre) / self.length
        ridge = scaled.T @ scaled + torch.eye(scaled.shape[1])
        self.weight = nn.Parameter(torch.linalg.solve(ridge, scaled.T @ targets).contiguous())

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        """The first images have `targets`."""
        predicted = (narrowed(features[: len(targets)].flatten(1)) - self.centre) / self.length @ self.weight
        return 1 - (normalize(predicted, dim=1) * targets).sum(1).mean()
