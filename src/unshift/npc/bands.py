"""An image's frequency bands: the discrete cosine transform of its patches, across colours too."""

import math

import torch
from torch import Tensor


def cosine_basis(channels: int, side: int) -> Tensor:
    """Orthonormal filters, as (channels * side * side, channels, side, side). Every side**2-th one is flat."""
    return torch.kron(_cosines(channels), torch.kron(_cosines(side), _cosines(side))).view(-1, channels, side, side)


def _cosines(count: int) -> Tensor:
    steps = torch.arange(count, dtype=torch.float64)
    waves = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / count)
    return (waves / waves.norm(dim=1, keepdim=True)).float()
