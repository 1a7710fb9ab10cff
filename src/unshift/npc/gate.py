"""The gate: a tiny network that sets each image's strengths from how its textures deviate.

A tuned site has one mix for each *expert*. An image gets their sum, weighted by the gate.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from unshift.npc.detector import score

RAMP = 0.25  # in shift score


@dataclass(frozen=True)
class Gate:
    hidden: Tensor  # (textures + 2, units); the last row of each matrix is its bias
    output: Tensor  # (units + 1, experts - 1); the first expert is always on
    dead_zone: float = -RAMP  # images that score below this are left alone


def expert_weights(deviations: Tensor, hidden: Tensor, output: Tensor, dead_zone: float = -RAMP) -> Tensor:
    distance = score(deviations)[:, None]
    # Direction and distance apart, so that a shift beyond any seen in tuning still gives the network familiar numbers.
    direction = deviations * (4 * (deviations.shape[1] * (1 + distance.square())).rsqrt())
    inputs = torch.cat([direction, 2 * (distance.square().log1p() - 1)], dim=1)
    units = torch.addmm(hidden[-1], inputs, hidden[:-1]).relu()
    weights = pad(torch.addmm(output[-1], units, output[:-1]).sigmoid(), (1, 0), value=1.0)
    return weights * ((distance - dead_zone) / RAMP).clamp(0, 1)
