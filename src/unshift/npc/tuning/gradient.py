"""The kernel, with a gradient that is cheap enough to tune by."""

from typing import Any

import torch
from torch import Tensor

from unshift import kernels
from unshift.kernels import Correction


def move(planes: Tensor, table: Tensor, mix: Tensor) -> Tensor:
    """`kernels.correct`. The gradient is exact for the mix; for `planes` it takes the change of shape as a constant."""
    return _Move.apply(planes, table, mix)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, planes: Tensor, table: Tensor, mix: Tensor) -> Tensor:
        context.save_for_backward(planes, table, mix)
        return kernels.correct(planes, Correction(table, mix, table[:1]))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, None, Tensor]:  # type: ignore[override]
        planes, table, mix = context.saved_tensors
        target_alone = mix.new_tensor([0, 1, 0, 0]).repeat(1, len(table), 1)
        targets = kernels.correct(planes, Correction(table, target_alone, table[:1]))
        total = upstream.sum(2)
        by_target = targets.mul_(upstream).sum(2)
        by_value = torch.mul(planes, upstream, out=targets).sum(2)
        for_mix = torch.stack([by_value, by_target, total * planes.mean(2), total], dim=2).float()
        if not context.needs_input_grad[0]:
            return None, None, for_mix
        keep, pull, mean_weight, _ = mix.to(planes.dtype).split(1, dim=2)
        through_mean = (mean_weight - pull) * total[..., None] / planes.shape[2]
        return torch.mul(upstream, keep + pull, out=targets).add_(through_mean), None, for_mix
