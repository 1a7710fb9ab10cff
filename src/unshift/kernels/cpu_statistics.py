"""The CPU kernel for `ImageStatistics`. In torch, its thirty small steps cost a twentieth of a ResNet-18."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from unshift.kernels.cpu_jobs import compiled, run
from unshift.kernels.simd import (
    LANES,
    frexp,
    inlined,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    multiplied,
    pointer,
    splat,
    store,
    total,
)

_PATCH = _POOL = 4
_BANDS = _PATCH**2


def measure(images: Tensor, colours: Tensor, cosines: Tensor, strides: tuple[int, int], floor: float) -> Tensor:
    """Of float32 images with a channel for each of the `colours`. `strides` are of the grey and coarse patches."""
    result = torch.empty(len(images), len(colours) + 3 * _BANDS * (1 + len(colours)), dtype=torch.float32)
    arrays = (each.contiguous().numpy() for each in (images, colours, cosines, result))
    run(_run_serial, _run_parallel, images.numel() * (len(images) > 1), (*arrays, *strides, floor))
    return result


@compiled()
def _run_serial(images: Any, colours: Any, cosines: Any, result: Any, fine: int, coarse: int, floor: float) -> None:
    for at in range(len(images)):
        _measure(images[at], colours, cosines, result[at], fine, coarse, floor)


@compiled(parallel=True)
def _run_parallel(
    _: int, images: Any, colours: Any, cosines: Any, result: Any, fine: int, coarse: int, floor: float
) -> None:
    for at in prange(len(images)):
        _measure(images[at], colours, cosines, result[at], fine, coarse, floor)


@njit(error_model="numpy")
def _measure(image: Any, colours: Any, cosines: Any, result: Any, fine: int, coarse: int, floor: float) -> None:
    channels, height, width = image.shape
    rows, columns = height // _POOL, width // _POOL
    grey, pooled = np.zeros((height, width), np.float32), np.empty((channels, rows, columns), np.float32)
    strip, mixed = np.empty(width, np.float32), np.empty((rows, columns), np.float32)
    for channel in range(channels):
        summed = 0.0
        for row in range(rows):
            lines = image[channel, _POOL * row : _POOL * (row + 1)]
            for x in range(width):
                strip[x] = lines[0, x] + lines[1, x] + lines[2, x] + lines[3, x]
            for column in range(columns):
                x = _POOL * column
                pooled[channel, row, column] = (strip[x] + strip[x + 1] + strip[x + 2] + strip[x + 3]) / _POOL**2
                summed += pooled[channel, row, column]
        result[channel] = summed / (rows * columns)
        _add(grey, image[channel], result[channel], np.float32(1 / channels))
    _measure_bands(grey, cosines, fine, floor, result[channels:], _BANDS)
    for colour in range(channels):
        mixed.fill(0)
        for channel in range(channels):
            _add(mixed, pooled[channel], result[channel], colours[colour, channel])
        _measure_bands(mixed, cosines, coarse, floor, result[channels + _BANDS * (3 + colour) :], channels * _BANDS)


@njit(error_model="numpy")
def _add(sums: Any, plane: Any, mean: float, weight: float) -> None:
    for y in range(plane.shape[0]):
        for x in range(plane.shape[1]):
            sums[y, x] += (plane[y, x] - mean) * weight


@njit(error_model="numpy")
def _measure_bands(plane: Any, cosines: Any, stride: int, floor: float, result: Any, apart: int) -> None:
    """Each band's energy, sparsity and peak, which lie `apart` in the result."""
    height, width = plane.shape
    rows, columns = (height - _PATCH) // stride + 1, (width - _PATCH) // stride + 1
    pitch = -(-columns // LANES) * LANES
    taps, across = np.zeros((_PATCH, pitch), np.float32), np.empty((_PATCH, height, pitch), np.float32)
    for y in range(height):
        for column in range(columns):
            for tap in range(_PATCH):
                taps[tap, column] = plane[y, np.uintp(stride * column + tap)]
        for band in range(_PATCH):
            for column in range(0, pitch, LANES):
                value = _weighted(taps, column, pitch, cosines, band)
                store(pointer(across.ctypes.data), (band * height + y) * pitch + column, value)
    for band in range(_BANDS):
        summed, logs, peak = 0.0, 0.0, 0.0
        for column in range(0, pitch, LANES):
            inside = minimum(maximum((columns - column) - lane_numbers(), 0.0), 1.0)
            sums, peaks, exponents, product = splat(0.0), splat(0.0), splat(0.0), splat(1.0)
            for row in range(rows):
                at = (band % _PATCH * height + stride * row) * pitch + column
                value = _weighted(across, at, pitch, cosines, band // _PATCH)
                size = maximum(0.0 - value, value) + floor
                # The log of the product, with its exponent kept apart, in place of a log of each size.
                product, exponent = frexp(product * size)
                sums, peaks, exponents = sums + size, maximum(peaks, size), exponents + exponent
            product = (product - 1.0) * inside + 1.0
            summed, peak = summed + total(sums * inside), max(peak, largest(peaks * inside))
            logs += total(exponents * inside) * np.log(2.0) + np.log(multiplied(product))
        energy = np.log(summed / (rows * columns))
        result[band], result[band + apart] = energy, logs / (rows * columns) - energy
        result[band + 2 * apart] = np.log(peak) - energy


@inlined
def _weighted(memory: Any, start: int, pitch: int, cosines: Any, band: int) -> Any:
    summed = splat(0.0)
    for tap in range(_PATCH):
        summed = summed + load(pointer(memory.ctypes.data), start + tap * pitch) * cosines[band, tap]
    return summed
