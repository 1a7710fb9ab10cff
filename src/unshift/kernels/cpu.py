"""The CPU kernel: threaded, vectorised numba, compiled on first use and cached on disk."""

import math

import torch
from torch import Tensor

from unshift.kernels.cpu_jobs import run
from unshift.kernels.cpu_loops import run_parallel, run_serial
from unshift.kernels.reference import Correction, Relu
from unshift.kernels.simd import LANES

_FLOORS = {Relu.NONE: (-math.inf, -math.inf), Relu.BEFORE: (0.0, -math.inf), Relu.AFTER: (-math.inf, 0.0)}


def takes(planes: Tensor) -> bool:
    """Vectors run along the positions, or else across the channels."""
    return planes.shape[2] >= LANES or planes.shape[1] % LANES == 0


def correct(planes: Tensor, correction: Correction, relu: Relu, *, overwrite: bool) -> Tensor:
    source = planes if planes.dtype == torch.float32 else planes.float()
    images, channels, positions = planes.shape
    channels_last = positions < LANES or (channels % LANES == 0 and source.stride(1) == 1)
    if not (source.mT if channels_last else source).is_contiguous():
        source = source.mT.contiguous().mT if channels_last else source.contiguous()
    result = source if overwrite or source is not planes else torch.empty_like(source)
    _launch(source, result, images, channels, positions, channels_last, correction, relu)
    return result if planes.dtype == torch.float32 else result.to(planes.dtype)


def correct_if_dense(maps: Tensor, correction: Correction, relu: Relu, overwrite: bool) -> Tensor | None:
    """A short cut for contiguous float32 (images, channels, ...) maps; None for any others.

    After a convolution the caches are cold, and each Python call costs as much as thousands of values do.
    So this trusts the correction to be well formed, and the pass to be one that `is_direct`.
    """
    if type(maps) is not Tensor or maps.dtype is not torch.float32 or maps.requires_grad or not maps.is_contiguous():
        return None
    images, channels, *sides = maps.shape
    positions, (mixes, mixed_channels, _) = math.prod(sides), correction.mix.shape
    fits = mixed_channels == channels and mixes in (1, images) and positions >= LANES
    if not (fits and maps.is_cpu and correction.table.is_cpu):
        return None
    result = maps if overwrite else torch.empty_like(maps)
    _launch(maps, result, images, channels, positions, False, correction, relu)
    return result


def _launch(
    source: Tensor,
    result: Tensor,
    images: int,
    channels: int,
    positions: int,
    channels_last: bool,
    correction: Correction,
    relu: Relu,
) -> None:
    table, mix, layer_table, layer_strength = correction
    job = (  # a `Job`, as a plain tuple for speed
        source.data_ptr(),
        result.data_ptr(),
        images,
        channels,
        positions,
        channels_last,
        *_FLOORS[relu],
        table.data_ptr(),
        table.shape[1] - 1,
        mix.data_ptr(),
        mix.stride(0) if mix.shape[0] > 1 else 0,
        layer_table.data_ptr(),
        layer_table.shape[1] - 1,
        float(layer_strength),
    )
    run(run_serial, run_parallel, images * channels * positions, job)
