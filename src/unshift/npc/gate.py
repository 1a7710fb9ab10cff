"""The gate: a tiny network that sets each image's strengths from how its textures deviate.

A tuned site has one mix for each *expert*. An image gets their sum, weighted by the gate.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from unshift.npc.detector import score

RAMP = 0.15  # in shift score


@dataclass(frozen=True)
class Gate:
    hidden: Tensor  # (textures + 2, units); the last row of each matrix is its bias
    output: Tensor  # (units + 1, experts - 1); the first expert is always on
    dead_zone: float = -RAMP  # images that score below this are left alone


def expert_weights(deviations: Tensor, hidden: Tensor, output: Tensor, dead_zone: float = -RAMP) -> Tensor:
    distance = score(deviations)[:, None]
    # Direction and distance apart, so that a shift beyond any seen in tuning still gives the network familiar numbers.
    direction = deviations * (4 * (deviations.shape[1] * (0.5 + distance.square())).rsqrt())
    remoteness = (distance + 0.01).log()
    units = torch.addmm(hidden[-1], torch.cat([direction, remoteness], dim=1), hidden[:-1]).relu()
    # Whatever the network has learned, its experts fade out on images that look clean.
    gated = torch.addmm(output[-1], units, output[:-1]).sigmoid() * (6 * remoteness + 0.5).sigmoid()
    return pad(gated, (1, 0), value=1.0) * ((distance - dead_zone) / RAMP).clamp(0.0, 1.0)
