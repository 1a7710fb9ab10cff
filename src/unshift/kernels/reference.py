"""The definition of the fast correction, in plain torch. Every kernel is held to it.

Each channel of each image is treated alone, without a sort:

1. Place a few knots across its range, and share each value between the two knots around it.
2. A knot's shares make it a run of tied ranks. As in the paper's method, it gets the mean target of those ranks.
3. Interpolate between the knots, which gives `target(a)`, centred on zero.

    out = mix[0] * a + mix[1] * target(a) + mix[2] * mean(a) + mix[3]

Steps 1 and 3 are sums over the hinges `max(a, knot)`. So the result is continuous in the input, and vectorises.
"""

from enum import IntEnum
from math import isqrt
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Spacing(NamedTuple):
    """Where the knots lie, as shares of the range. They crowd toward the minimum, as activations do."""

    bins: int
    crowding: float

    def knots(self) -> tuple[float, ...]:
        return tuple((index / self.bins) ** self.crowding for index in range(self.bins + 1))

    def shares(self, device: torch.device) -> Tensor:
        """The knots, computed on the device: strict export cannot place a constant tensor that is made here."""
        return (torch.arange(self.bins + 1, device=device).float() / self.bins) ** self.crowding


CHANNEL = Spacing(8, 1.5)
LAYER = Spacing(24, 2.0)  # finer, because a layer's range is that of its widest channel
MIN_RANK_SPAN = 2**-10  # a knot with no shares still needs a target
MIN_RANGE = 1e-12
_LONG_SUM = 1024
LAYER_SAMPLES = 1024
LAYER_STRIDE = 7919  # a prime, so that the sample does not line up with the rows


class Relu(IntEnum):
    """Where the kernel applies a ReLU, which saves a pass over the memory."""

    NONE = 0
    BEFORE = 1
    AFTER = 2


class Correction(NamedTuple):
    """What a kernel needs for one site. Tensors are contiguous float32; the tables come from `integrate`."""

    table: Tensor  # (channels, quantiles + 1)
    mix: Tensor  # (images or 1, channels, 4); only the last two axes need be contiguous
    layer_table: Tensor  # (1, quantiles + 1)
    layer_strength: float = 0.0


def integrate(targets: Tensor) -> Tensor:
    """The running integral of centred quantiles: the mean target of any run of ranks is then two look-ups."""
    exact = targets.double()
    return pad((exact - exact.mean(-1, keepdim=True)).cumsum(-1) / targets.shape[-1], (1, 0)).float()


def correct(planes: Tensor, correction: Correction, relu: Relu = Relu.NONE) -> Tensor:
    """Correct (images, channels, positions) activations."""
    values = planes.float().relu() if relu == Relu.BEFORE else planes.float()
    shares = CHANNEL.shares(values.device)
    fit = _fit(values, correction.table, shares)
    keep, pull, mean_weight, offset = correction.mix.split(1, dim=-1)
    at_knots = keep * fit.knots + pull * fit.targets + (mean_weight * fit.mean + offset)
    if correction.layer_strength:
        delta = _layer_delta(values, correction.layer_table, fit.knots)
        at_knots = at_knots + correction.layer_strength * delta
    result = _interpolate(at_knots, shares, fit.hinges)
    return (result.relu() if relu == Relu.AFTER else result).to(planes.dtype)


class _Fit(NamedTuple):
    low: Tensor
    extent: Tensor
    mean: Tensor
    knots: Tensor
    targets: Tensor
    hinges: Tensor  # (images, channels, bins, positions)


def _fit(values: Tensor, table: Tensor, shares: Tensor) -> _Fit:
    low = values.amin(-1, keepdim=True)
    # Without this floor on the range, rounding noise in a flat channel would be blown up.
    half_deviation = -table[:, (table.shape[1] - 1) // 2, None]
    narrowest = half_deviation.clamp(min=MIN_RANGE)  # not added: ONNX's optimiser takes so small a term for zero
    extent = torch.maximum(values.amax(-1, keepdim=True) - low, narrowest)
    hinges = _hinges((values - low) / extent, shares)
    means = _means(hinges)
    # The slope of a hinge's mean against its knot is the share of values below: the rank where the next knot begins.
    ranks = pad(means, (0, 1), value=1.0).diff() / shares.diff()
    first = pad(ranks, (1, 0)).clamp(0.0, 1 - MIN_RANK_SPAN)
    last = torch.maximum(pad(ranks, (0, 1), value=1.0).clamp(max=1.0), first + MIN_RANK_SPAN)
    before, after = _look_up(table, torch.cat([first, last], dim=-1)).split(len(shares), dim=-1)
    targets = (after - before) / (last - first)
    return _Fit(low, extent, low + extent * means[..., :1], low + extent * shares, targets, hinges)


def _hinges(unit: Tensor, shares: Tensor) -> Tensor:
    return torch.maximum(unit[:, :, None], shares[:-1, None])


def _means(hinges: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return hinges.mean(-1)
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    positions = hinges.shape[-1]
    if not has_static_value(positions) or positions < _LONG_SUM:
        return hinges.mean(-1)
    # ONNX Runtime makes one long sum, in which a knot always rounds the same way. So it gets short runs.
    run = max([length for length in range(1, 2 * isqrt(positions)) if positions % length == 0])
    return hinges.unflatten(-1, (-1, run)).mean(-1).mean(-1)


def _look_up(table: Tensor, ranks: Tensor) -> Tensor:
    quantiles = table.shape[1] - 1
    position = ranks * quantiles
    cell = position.long().clamp(0, quantiles - 1)  # clamped as an integer, so that NaN stays in bounds
    rows = table.expand(ranks.shape[0], -1, -1)
    below = rows.gather(2, cell)
    return below + (rows.gather(2, cell + 1) - below) * (position - cell)


def _interpolate(at_knots: Tensor, shares: Tensor, hinges: Tensor) -> Tensor:
    bends = pad(at_knots.diff() / shares.diff(), (1, 0)).diff()
    start = at_knots[..., :1] - (bends * shares[:-1]).sum(-1, keepdim=True)
    if torch.compiler.is_exporting():  # much faster in ONNX Runtime; elsewhere autocast or TF32 would round it
        return start + (bends[:, :, None] @ hinges).squeeze(2)
    return start + (bends[..., None] * hinges).sum(2)


def _layer_delta(values: Tensor, table: Tensor, knots: Tensor) -> Tensor:
    """The paper's layer term at each channel's knots, fitted to a sample of the whole layer."""
    _, channels, positions = values.shape
    picks = torch.arange(LAYER_SAMPLES, device=values.device)
    sample = values[:, picks * channels // LAYER_SAMPLES, picks * LAYER_STRIDE % positions]
    shares = LAYER.shares(values.device)
    fit = _fit(sample[:, None], table, shares)
    unit = ((knots - fit.low) / fit.extent).clamp(0.0, 1.0)
    return _interpolate(fit.targets + fit.mean - fit.knots, shares, _hinges(unit, shares))
