"""Labels for target images that neither merge classes nor assume that the classes are balanced."""

import torch
from torch import Tensor

from unshift.evidence.graph import agreement, class_shares, propagate

_TEMPERATURE = 0.5
_FLOOR = 0.6  # of an even share
_PLAINLY_SKEWED = 6  # times the floor
_COHESION_GIVEN_UP = 0.02


def class_floors(source_shares: Tensor) -> Tensor:
    """The share of the target under which a class counts as starved. It is lower for one that the source has few of."""
    return _FLOOR * torch.minimum(1 / source_shares.count_nonzero(), 2 * source_shares)


def pseudo_labels(logits: Tensor, neighbours: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's confidence and class.

    A starved class has either been swallowed by another or is rare in the target. To tell which, it is offered the
    images that resemble it most. If those hang together in the graph they are a class, and the offer stands.
    If they are only the fringes of other classes, neighbours start to disagree, and the offer is withdrawn.
    """
    logits = logits / _TEMPERATURE
    plain = propagate(logits.softmax(1), neighbours).max(1)
    # No merge of two or three classes explains one this large, and a large class has fringes that hang together.
    if class_shares(plain.indices, len(floors)).max() > _PLAINLY_SKEWED * floors.max():
        return plain
    lifted = propagate((logits + _lift(logits, floors)).softmax(1), neighbours).max(1)
    before, after = (agreement(each.indices, neighbours, len(floors)) for each in (plain, lifted))
    return lifted if after > before - _COHESION_GIVEN_UP else plain


def _lift(logits: Tensor, floors: Tensor) -> Tensor:
    """The least bias that brings every class up to its floor. No class is pushed down."""
    bias = torch.zeros_like(floors)
    for _ in range(30):
        shares = (logits + bias).softmax(1).mean(0).clamp_min(1e-12)
        bias = (bias + (floors / shares).log()).clamp_min(0)
    return bias
