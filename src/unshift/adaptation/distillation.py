"""Feature distillation (Romero et al. 2015): the student's features should also predict the teacher's embeddings.

A few hundred labels say little of what makes images alike. The embeddings say much more.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from unshift.adaptation.lesson import Lesson
from unshift.adaptation.old_site import example_rows
from unshift.evidence.evidence import Evidence
from unshift.evidence.graph import join, narrowed

_COMPONENTS = 64


def with_targets(target: Lesson, source: Lesson | None, evidence: Evidence) -> tuple[Lesson, Lesson | None]:
    """The lessons with embeddings to predict. Each site's are centred, so that they do not teach the site."""
    if source is None or evidence.source is None or evidence.source.embeddings is None:
        return replace(target, embeddings=_principal_directions(evidence.neutral)), source
    sites = [join([each]) for each in (evidence.embeddings[0], evidence.source.embeddings)]
    own, theirs = _principal_directions(torch.cat(sites)).split([len(each) for each in sites])
    rows = torch.from_numpy(example_rows(source.domain, evidence.classes))
    theirs = theirs.new_zeros(len(source.domain), theirs.shape[1]).index_put((rows,), theirs)
    return replace(target, embeddings=own), replace(source, embeddings=theirs)


def _principal_directions(vectors: Tensor) -> Tensor:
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
        """A row of `targets` is zero where an image has none."""
        predicted = (narrowed(features.flatten(1)) - self.centre) / self.length @ self.weight
        return 1 - (normalize(predicted, dim=1) * targets).sum() / targets.any(1).sum().clamp_min(1)
