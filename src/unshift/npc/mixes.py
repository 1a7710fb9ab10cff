"""Strengths, in the form that the kernels take.

    out = a + shape * (target(a) - (a - mean(a))) + mean * (target_mean - mean(a)) + scale * a + offset

With shape = mean and the rest zero, this is the paper's channel term. A *mix* is the same sum, ordered by
`a`, `target(a)`, `mean(a)` and 1. Calibrations store each mix less the identity, so that mixes can be scaled and added.
"""

import torch
from torch import Tensor

IDENTITY = (1.0, 0.0, 0.0, 0.0)


def as_mix(shape: Tensor, mean: Tensor, scale: Tensor, offset: Tensor, target_mean: Tensor) -> Tensor:
    return torch.stack([scale - shape, shape, shape - mean, mean * target_mean + offset], dim=-1)


def as_strengths(mix: Tensor, target_mean: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The inverse of `as_mix`."""
    of_value, shape, of_mean, constant = mix.unbind(-1)
    return shape, shape - of_mean, of_value + shape, constant - (shape - of_mean) * target_mean


def keeping_mean(mix: Tensor) -> Tensor:
    """The mix with the same change of shape and spread, about each channel's own mean."""
    of_value, shape, _, constant = mix.unbind(-1)
    return torch.stack([of_value, shape, -of_value, torch.zeros_like(constant)], dim=-1)


def uniform_mix(channel_targets: Tensor, strength: float) -> Tensor:
    """The paper's channel term at one strength, as (1, channels, 4)."""
    target_mean = channel_targets.mean(1)[None]
    both, neither = torch.full_like(target_mean, strength), torch.zeros_like(target_mean)
    return as_mix(both, both, neither, neither, target_mean)


def tapered(strength: float, sites: int) -> list[float]:
    """Strengths that fade out with depth: a shift shows in early sites, and late ones' statistics are the evidence."""
    return [strength * (1 - depth / sites) for depth in range(sites)]
