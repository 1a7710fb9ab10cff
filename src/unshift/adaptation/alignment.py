"""Domain-adversarial training (DANN, Ganin et al. 2016): features from which a discriminator cannot tell the site.

It takes both sites to have the same mix of classes.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from unshift.evidence.graph import narrowed

_HIDDEN = 100


class DomainLoss(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        norm = nn.BatchNorm1d(_HIDDEN, track_running_stats=False)
        self.discriminator = nn.Sequential(nn.Linear(width, _HIDDEN), norm, nn.ReLU(), nn.Linear(_HIDDEN, 1))

    def forward(self, features: Tensor, of_target: int) -> Tensor:
        """The first so many images are the target's."""
        features = narrowed(features.flatten(1))
        scores = self.discriminator(2 * features.detach() - features)[:, 0]  # the same values, the gradient reversed
        is_target = torch.arange(len(scores), device=scores.device) < of_target
        return binary_cross_entropy_with_logits(scores, is_target.float())
