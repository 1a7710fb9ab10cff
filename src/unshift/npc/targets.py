"""The distributions that activations are moved toward, and their streaming average."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from unshift.sites import Layout

_LAYER_DETAIL = 16  # a layer is one row, so it can afford this many times a channel's quantiles
_LAYER_SAMPLES = 2**15


@dataclass(frozen=True)
class Targets:
    """One site's Wasserstein barycenters (Eq. 8). Each column is the mean of an equal run of ranks."""

    layout: Layout
    channel: Tensor  # (channels, quantiles), with their training means
    layer: Tensor  # (1, quantiles), centred on zero


@dataclass
class Barycenter:
    """A running sum of sorted values, whose size does not depend on the number of images."""

    total: Tensor | None = None
    count: int = 0

    def add(self, total: Tensor, count: int) -> None:
        self.total = total if self.total is None else self.total + resample(total, self.total.shape[-1])
        self.count += count

    def mean(self) -> Tensor:
        assert self.total is not None
        return (self.total / self.count).float().cpu()


def sum_sorted_channels(planes: Tensor, quantiles: int | None) -> Tensor:
    """The sum over images of each channel's sorted values."""
    planes = planes if planes.is_cuda else planes.cpu()  # not every device has float64
    total = torch.zeros(planes.shape[1:], dtype=torch.float64, device=planes.device)
    for ordered in (_sort(planes),) if planes.is_cuda else map(_sort, planes.split(1)):  # one image fits the cache
        total += ordered.sum(0, dtype=torch.float64)
    return resample(total, min(quantiles or total.shape[1], total.shape[1]))


def sum_sorted_layer(planes: Tensor, quantiles: int | None) -> Tensor:
    """The same for the whole layer, centred (Eq. 5). Unless every order statistic is kept, a sample is enough."""
    values = planes.flatten(1)
    if quantiles is not None:
        stride = max(values.shape[1] // _LAYER_SAMPLES, 1)
        while math.gcd(stride, planes.shape[2]) > 1:  # or it would line up with the rows
            stride += 1
        values = values[:, ::stride]
    total = sum_sorted_channels(values[:, None], quantiles and quantiles * _LAYER_DETAIL)
    return total - total.mean()


def resample(quantiles: Tensor, count: int) -> Tensor:
    """Rows of quantiles as `count` columns: the means of equal runs where that is fewer, else interpolated."""
    columns = quantiles.shape[1]
    if count == columns:
        return quantiles
    if count > columns:
        return interpolate(quantiles[None], count, mode="linear")[0]
    integral = pad(quantiles.cumsum(1), (1, 0))
    return interpolate(integral[None], count + 1, mode="linear", align_corners=True)[0].diff() * (count / columns)


def _sort(planes: Tensor) -> Tensor:
    if planes.is_cuda:
        return planes.float().sort().values
    # NumPy's vectorised sort is ten times as fast as torch's, which also finds the indices.
    return torch.from_numpy(np.sort(planes.float().contiguous().numpy()))
