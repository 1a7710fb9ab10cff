"""The definition of the fast correction, in plain torch. Every kernel is held to it.

Each channel of each image is treated alone, as

    out = mix[0] * a + mix[1] * target(a) + mix[2] * mean(a) + mix[3]

where `target(a)` is centred on zero. *Moment matching* only rescales the values, to the target's standard deviation:

    target(a) = (a - mean(a)) * target_deviation / deviation(a)

*Distribution matching* is the paper's method without its sort:

1. Place a few knots across its range, and share each value between the two knots around it.
2. A knot's shares make it a run of tied ranks. As in the paper's method, it gets the mean target of those ranks.
3. Interpolate between the knots.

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
# Added to a variance, as shares of the target's and of the squared mean, so that a flat channel is not blown up.
VARIANCE_FLOOR, MEAN_FLOOR, MIN_VARIANCE = 2**-4, 2**-10, 1e-24
_LONG_SUM = 1024
LAYER_SAMPLES = 1024
LAYER_STRIDE = 7919  # a prime, so that the sample does not line up with the rows


class Relu(IntEnum):
    """Where the kernel applies a ReLU, which saves a pass over the memory."""

    NONE = 0
    BEFORE = 1
    AFTER = 2


class Correction(NamedTuple):
    """What a kernel needs for one site. Tensors are contiguous float32."""

    table: Tensor  # (channels, quantiles + 1) from `integrate`; to match moments, (channels, 1) standard deviations
    mix: Tensor  # (images or 1, channels, 4); only the last two axes need be contiguous
    layer_table: Tensor  # (1, quantiles + 1)
    layer_strength: float = 0.0  # for distribution matching only


def integrate(targets: Tensor) -> Tensor:
    """The running integral of centred quantiles: the mean target of any run of ranks is then two look-ups."""
    exact = targets.cpu().double()  # not every device has float64
    return pad((exact - exact.mean(-1, keepdim=True)).cumsum(-1) / targets.shape[-1], (1, 0)).float().to(targets.device)


def correct(planes: Tensor, correction: Correction, relu: Relu = Relu.NONE) -> Tensor:
    """Correct (images, channels, positions) activations. To match moments, the positions may have several axes."""
    values = planes.float().relu() if relu == Relu.BEFORE else planes.float()
    result = (_match_moments if correction.table.shape[1] == 1 else _match_distribution)(values, correction)
    return (result.relu() if relu == Relu.AFTER else result).to(planes.dtype)


def gain_and_bias(mean: Tensor, mean_square: Tensor, table: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
    """Moment matching as a straight line. The moments and the results are (images, channels, 1)."""
    keep, pull, mean_weight, offset = mix.split(1, dim=-1)
    variance = mean_square - (1 - MEAN_FLOOR) * mean * mean + (VARIANCE_FLOOR * table * table).clamp(min=MIN_VARIANCE)
    pull = pull * ((1 + VARIANCE_FLOOR) ** 0.5 * table / variance.sqrt())
    return keep + pull, (mean_weight - pull) * mean + offset


def _match_moments(values: Tensor, correction: Correction) -> Tensor:
    positions = tuple(range(2, values.ndim))
    mean, mean_square = (each.mean(positions, keepdim=True) for each in (values, values * values))
    gain, bias = gain_and_bias(mean.flatten(2), mean_square.flatten(2), correction.table, correction.mix)
    return values * gain.view_as(mean) + bias.view_as(mean)


def _match_distribution(values: Tensor, correction: Correction) -> Tensor:
    shares = CHANNEL.shares(values.device)
    fit = _fit(values, correction.table, shares)
    keep, pull, mean_weight, offset = correction.mix.split(1, dim=-1)
    at_knots = keep * fit.knots + pull * fit.targets + (mean_weight * fit.mean + offset)
    if correction.layer_strength:
        delta = _layer_delta(values, correction.layer_table, fit.knots)
        at_knots = at_knots + correction.layer_strength * delta
    return _interpolate(at_knots, shares, fit.hinges)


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
