"""BN-adapt: Schneider et al., "Improving robustness against common corruptions by covariate shift adaptation", 2020."""

import math
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unshift.baselines.errors import NotApplicableError
from unshift.errors import UnshiftError
from unshift.models.model import module_of
from unshift.modules import shadow


class BNAdapt(nn.Module):
    """Normalise with a blend of each BatchNorm layer's stored statistics and those of the input.

    It is called as the model is, and returns what the model does. Nothing carries over between calls.

    Args:
        model: a module or a `Model`. It is left unchanged.
        prior: how many images the stored statistics count for: 0 ignores them, and infinity is the plain model.
        pool: let a batch share its statistics. By default each image is treated alone.

    Example:
        outputs = unshift.BNAdapt(model, prior=4)(batch)

    Paper: Schneider et al., "Improving robustness against common corruptions by covariate shift adaptation", 2020.
    """

    def __init__(self, model: nn.Module, prior: float = 16, *, pool: bool = False) -> None:
        super().__init__()
        if not prior >= 0:
            raise UnshiftError(f"The prior is a number of images and cannot be {prior}.")
        self.model = shadow(module_of(model))
        self.prior, self.pool = prior, pool
        layers = [
            layer for layer in self.model.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats
        ]
        # One image gives a layer after a linear one a single value a channel, which has no variance.
        if all(isinstance(layer, nn.BatchNorm1d) and not pool for layer in layers):
            raise NotApplicableError("BN-adapt needs BatchNorm layers over feature maps, and this model has none.")
        for layer in layers:
            layer.register_forward_pre_hook(partial(_restandardise, prior=prior, pool=pool))
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: training would write to the statistics that the caller's model shares."""
        return super().train(False)

    def extra_repr(self) -> str:
        return f"{'a batch' if self.pool else 'one image'} at a time, prior {self.prior:g}"


def _restandardise(layer: Any, args: tuple[Tensor, ...], *, prior: float, pool: bool) -> tuple[Tensor, ...]:
    """Map the input so that the layer's stored statistics do to it what the blended ones would do to the original.

    The layer itself then runs untouched, so a subclass that also applies an activation still does.
    """
    x = args[0]
    values = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    values = values.to(torch.promote_types(x.dtype, torch.float32))
    if values.shape[2] < 2 and not pool:
        return args
    images, mean, variance = _observe(values, pool)

    # statistic = N / (N + n) * stored + n / (N + n) * observed
    stored_mean, stored_variance = layer.running_mean.to(values.dtype), layer.running_var.to(values.dtype)
    observed_share = images / (prior + images) if images else 0.0
    mean = stored_mean.lerp(mean, observed_share)
    variance = stored_variance.lerp(variance, observed_share)

    scale = ((stored_variance + layer.eps) / (variance + layer.eps)).sqrt()
    shift = stored_mean - mean * scale
    return (values * scale[..., None]).add_(shift[..., None]).to(x.dtype).reshape(x.shape), *args[1:]


def _observe(values: Tensor, pool: bool) -> tuple[int, Tensor, Tensor]:
    """How many images stand behind each statistic, and the mean and unbiased variance of each channel."""
    if not pool:
        mean = values.mean(2)
        return 1, mean, torch.linalg.vector_norm(values - mean[..., None], dim=2).square() / (values.shape[2] - 1)
    values = values[values.sum((1, 2)).isfinite()]  # a NaN in one image must not reach the others
    count = len(values) * values.shape[2]
    if count < 2:
        return 0, values.new_zeros(values.shape[1]), values.new_ones(values.shape[1])
    mean = values.mean((0, 2))
    return len(values), mean, (values - mean[:, None]).square().sum((0, 2)) / (count - 1)
