"""The two kinds of site, with gradients that are cheap enough to tune by."""

from typing import Any

import torch
from torch import Tensor

from unshift import kernels
from unshift.kernels import Correction


def move(maps: Tensor, table: Tensor, mix: Tensor) -> Tensor:
    """`kernels.correct`, for (images, channels, ...) maps. A reshape around it would cost backward a copy.

    The gradient is exact, except that it takes a change of shape as constant in `maps`.
    """
    return (_MatchMoments if table.shape[1] == 1 else _MatchDistribution).apply(maps, table, mix)


class _MatchMoments(torch.autograd.Function):
    """It stays in the precision of the maps, so it centres them first."""

    @staticmethod
    def forward(context: Any, maps: Tensor, table: Tensor, mix: Tensor) -> Tensor:
        count = maps[0, 0].numel()
        centre = (_total(maps) / count).to(maps.dtype)
        centred = maps - _spread(centre, maps)
        result = centred * centred
        moments = torch.stack([centre.float(), _total(result) / count])
        context.save_for_backward(centred, moments, table, mix)
        gain, level = (_spread(each, maps) for each in _line(moments, table, mix))
        return torch.mul(centred, gain, out=result).add_(level)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, None, Tensor]:  # type: ignore[override]
        centred, moments, table, mix = context.saved_tensors
        upstream = _laid_out_like(centred, upstream)
        result = centred * upstream
        sums = torch.stack([_total(result), _total(upstream)])
        with torch.enable_grad():
            moments, mix = moments.detach().requires_grad_(), mix.detach().requires_grad_()
            line = _line(moments, table, mix)
            (for_mean, for_variance), for_mix = torch.autograd.grad(line, (moments, mix), sums)
        if not context.needs_input_grad[0]:
            return None, None, for_mix
        gain, count = line[0].detach(), centred[0, 0].numel()
        torch.mul(upstream, _spread(gain, centred), out=result)
        result.addcmul_(centred, _spread(2 * for_variance / count, centred))
        return result.add_(_spread((for_mean - gain * sums[1]) / count, centred)), None, for_mix


class _MatchDistribution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, table: Tensor, mix: Tensor) -> Tensor:
        target_alone = mix.new_tensor([0, 1, 0, 0]).repeat(1, len(table), 1)
        targets = torch.empty_like(maps)
        targets.copy_(kernels.correct(maps.flatten(2), Correction(table, target_alone, table[:1])).view(maps.shape))
        mean = _total(maps) / maps[0, 0].numel()
        context.save_for_backward(maps, targets, mean, mix)
        keep, pull, mean_weight, offset = mix.split(1, dim=2)
        result = (maps * _spread(keep, maps)).addcmul_(targets, _spread(pull, maps))
        return result.add_(_spread(mean_weight * mean + offset, maps))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, None, Tensor]:  # type: ignore[override]
        maps, targets, mean, mix = context.saved_tensors
        upstream = _laid_out_like(maps, upstream)
        result, total = maps * upstream, _total(upstream)
        by_value = _total(result)
        for_mix = torch.cat([by_value, _total(torch.mul(targets, upstream, out=result)), total * mean, total], dim=2)
        if not context.needs_input_grad[0]:
            return None, None, for_mix
        keep, pull, mean_weight, _ = mix.split(1, dim=2)
        through_mean = _spread((mean_weight - pull) * total / maps[0, 0].numel(), maps)
        return torch.mul(upstream, _spread(keep + pull, maps), out=result).add_(through_mean), None, for_mix


def _line(moments: Tensor, table: Tensor, mix: Tensor) -> Tensor:
    """From the mean and the variance, the gain and what the mean becomes."""
    mean, variance = moments
    gain, bias = kernels.gain_and_bias(mean, variance + mean * mean, table, mix)
    return torch.stack([gain, gain * mean + bias])


def _total(maps: Tensor) -> Tensor:
    """(images, channels, 1) float32 sums. Summing in that type takes a copy, which only float16 needs."""
    planes = maps.flatten(2)
    if maps.dtype == torch.float16:
        return planes.sum(2, keepdim=True, dtype=torch.float32)
    return planes.sum(2, keepdim=True).float()


def _spread(values: Tensor, maps: Tensor) -> Tensor:
    return values.to(maps.dtype).reshape(*values.shape[:2], *[1] * (maps.ndim - 2))


def _laid_out_like(maps: Tensor, upstream: Tensor) -> Tensor:
    return upstream if upstream.stride() == maps.stride() else torch.empty_like(maps).copy_(upstream)
