"""The gate: a tiny network that sets each image's strengths from how its statistics deviate.

A tuned site has one mix for each *expert*. An image gets their sum, weighted by the gate.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from unshift.npc.record import Restraint

_RAMP = 0.15  # in shift score
_FREE = Restraint()


@dataclass(frozen=True)
class Gate:
    hidden: Tensor  # (statistics + 2, units); the last row of each matrix is its bias
    output: Tensor  # (units + 1, experts - 1); the first expert is always on
    restraint: Restraint = _FREE


def expert_weights(
    deviations: Tensor, scores: Tensor, hidden: Tensor, output: Tensor, restraint: Restraint = _FREE
) -> Tensor:
    # Direction and distance apart, so that a shift beyond any seen in tuning still gives the network familiar numbers.
    direction = deviations * (4 * (deviations.shape[1] * (0.2 + deviations.square().mean(1, keepdim=True))).rsqrt())
    remoteness = (scores[:, None] + 0.01).log()
    units = torch.addmm(hidden[-1], torch.cat([direction, remoteness], dim=1), hidden[:-1]).relu()
    # Whatever the network has learned, its experts fade out on images that look clean.
    gated = torch.addmm(output[-1], units, output[:-1]).sigmoid() * (6 * remoteness + 0.5).sigmoid()
    return pad(gated, (1, 0), value=1.0) * shares_kept(scores, restraint)


def shares_kept(scores: Tensor, restraint: Restraint) -> Tensor:
    """The share of its correction that each image gets, as a column."""
    beyond = ((scores[:, None] - restraint.below) / _RAMP).clamp(0.0, 1.0)
    return restraint.kept + (1 - restraint.kept) * beyond
