"""The CPU kernel for the input site: the cosine transform of half-overlapping 8x8 patches, and its inverse.

The transform is separable, so it runs over colours, then rows, then columns. A strip of the image is first split by
each pixel's column within a hop, so that vectors run along a row of patches.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from unshift.kernels.cpu_jobs import compiled, run
from unshift.kernels.simd import LANES, advance, inlined, load, maximum, pointer, scratch, splat, store

HOP, SIDE = 4, 8
_STRIP = 8  # rows of patches, whose pixels stay in the cache
_STRIP_ROWS = HOP * (_STRIP + 2)


class Basis(NamedTuple):
    """Contiguous float32 tensors."""

    colours: Tensor  # (channels, channels)
    cosines: Tensor  # (SIDE, SIDE)
    pedestal: Tensor  # (bands,)
    floor: Tensor  # (bands,)


class _Job(NamedTuple):
    """Memory is by address. With a `result`, it is the inverse."""

    pixels: int
    coefficients: int
    sizes: int
    result: int
    images: int
    channels: int
    height: int
    width: int
    colours: int
    cosines: int
    pedestal: int
    floor: int


def takes(images: Tensor, basis: Basis) -> bool:
    fits = images.dtype is torch.float32 and images.shape[1] == len(basis.colours) and len(basis.cosines) == SIDE
    return fits and images.shape[3] >= HOP * LANES and basis.colours.is_cpu


def analyse(images: Tensor, basis: Basis) -> tuple[Tensor, Tensor]:
    """The coefficients of contiguous images and their sizes, each as (images, bands, patches)."""
    count, channels, height, width = images.shape
    patches = (-(-height // HOP) + 1) * (-(-width // HOP) + 1)
    coefficients, sizes = torch.empty(2, count, channels * SIDE**2, patches, dtype=torch.float32)
    _launch(images, coefficients, sizes, 0, basis)
    return coefficients, sizes


def synthesise(images: Tensor, coefficients: Tensor, sizes: Tensor, basis: Basis) -> Tensor:
    """The images whose coefficients have been scaled to these new sizes."""
    result = torch.empty_like(images)
    _launch(images, coefficients, sizes, result.data_ptr(), basis)
    return result


def _launch(images: Tensor, coefficients: Tensor, sizes: Tensor, result: int, basis: Basis) -> None:
    memory = images.data_ptr(), coefficients.data_ptr(), sizes.data_ptr(), result
    run(_run_serial, _run_parallel, images.numel(), (*memory, *images.shape, *[each.data_ptr() for each in basis]))


@compiled()
def _run_serial(*fields: Any) -> None:
    _run_share(_Job(*fields), 0, 1)


@compiled(parallel=True)
def _run_parallel(threads: int, *fields: Any) -> None:
    for share in prange(threads):
        _run_share(_Job(*fields), np.int64(share), threads)


@njit(error_model="numpy")
def _run_share(job: _Job, share: int, shares: int) -> None:
    rows, columns = (job.height + HOP - 1) // HOP + 1, (job.width + HOP - 1) // HOP + 1
    pitch = (columns // LANES + 2) * LANES  # so that a vector may run past the end of a row
    memory = np.zeros((job.channels * _STRIP_ROWS * HOP + SIDE) * pitch, np.float32)
    units = rows - 1 if job.result else rows
    at, stop = job.images * units * share // shares, job.images * units * (share + 1) // shares
    while at < stop:
        image, top = divmod(at, units)
        count = min(_STRIP, units - top, stop - at)
        strip = pointer(memory.ctypes.data)
        if job.result:
            memory[:] = 0
            _add_patches(job, image, top, count, rows, columns, strip, pitch)
            _merge(job, image, top, count, strip, pitch)
        else:
            _split(job, image, top, count, columns, strip, pitch)
            _transform(job, image, top, count, rows, columns, strip, pitch)
        at += count


@inlined
def _line(strip: Any, channel: int, row: int, phase: int, pitch: int) -> Any:
    return advance(strip, ((channel * _STRIP_ROWS + row) * HOP + phase) * pitch)


@njit(error_model="numpy")
def _split(job: _Job, image: int, top: int, count: int, columns: int, strip: Any, pitch: int) -> None:
    """The strip's pixels, with the image's edges repeated, and then their colours transformed."""
    colours, own = pointer(job.colours), scratch(3)
    for row in range(HOP * (count + 1)):
        y = min(max(HOP * (top - 1) + row, 0), job.height - 1)
        for channel in range(job.channels):
            source = advance(pointer(job.pixels), ((image * job.channels + channel) * job.height + y) * job.width)
            line, inner = _line(strip, channel, row, 0, pitch), job.width // HOP
            for phase in range(HOP):
                line[phase * pitch] = source[0]
                for column in range(inner, columns):
                    line[phase * pitch + column + 1] = source[min(HOP * column + phase, job.width - 1)]
            for column in range(inner):
                for phase in range(HOP):
                    line[phase * pitch + column + 1] = source[HOP * column + phase]
        _recolour(strip, row, pitch, job.channels, colours, job.channels, 1, own)


@inlined
def _recolour(strip: Any, row: int, pitch: int, channels: int, colours: Any, down: int, across: int, own: Any) -> None:
    """Multiply one row by the colour matrix, whose strides are `down` and `across`."""
    for at in range(0, HOP * pitch, LANES):
        for channel in range(channels):
            store(own, channel * LANES, load(_line(strip, channel, row, 0, pitch), at))
        for channel in range(channels):
            mixed = splat(0.0)
            for other in range(channels):
                mixed = mixed + load(own, other * LANES) * colours[channel * down + other * across]
            store(_line(strip, channel, row, 0, pitch), at, mixed)


@njit(error_model="numpy")
def _transform(job: _Job, image: int, top: int, count: int, rows: int, columns: int, strip: Any, pitch: int) -> None:
    cosines, plane, taps = pointer(job.cosines), rows * columns, scratch(SIDE)
    lines = _line(strip, job.channels, 0, 0, pitch)
    for first in range(0, job.channels * SIDE**2, SIDE):  # the bands of one colour and one vertical frequency
        channel, vertical = first // SIDE**2, advance(cosines, first % SIDE**2)
        for row in range(count):
            source = _line(strip, channel, HOP * row, 0, pitch)
            for at in range(0, HOP * pitch, LANES):
                summed = splat(0.0)
                for tap in range(SIDE):
                    summed = summed + load(source, tap * HOP * pitch + at) * vertical[tap]
                store(lines, at, summed)
            start = (image * job.channels * SIDE**2 + first) * plane + (top + row) * columns
            for next_column in range(0, columns, LANES):
                column = min(next_column, columns - LANES)
                for tap in range(SIDE):
                    store(taps, tap * LANES, load(lines, tap % HOP * pitch + tap // HOP + column))
                for band in range(SIDE):
                    value = splat(pointer(job.pedestal)[first + band])
                    for tap in range(SIDE):
                        value = value + load(taps, tap * LANES) * cosines[band * SIDE + tap]
                    store(pointer(job.coefficients), start + band * plane + column, value)
                    store(pointer(job.sizes), start + band * plane + column, _size(job, first + band, value))


@inlined
def _size(job: _Job, band: int, coefficient: Any) -> Any:
    return maximum(0.0 - coefficient, coefficient) + pointer(job.floor)[band]


@njit(error_model="numpy")
def _add_patches(job: _Job, image: int, top: int, count: int, rows: int, columns: int, strip: Any, pitch: int) -> None:
    """Sum into the strip what each patch changes. The strip starts one hop above its first row of pixels."""
    cosines, plane, phases = pointer(job.cosines), rows * columns, scratch(HOP)
    changes = _line(strip, job.channels, 0, 0, pitch)
    for first in range(0, job.channels * SIDE**2, SIDE):
        channel, vertical = first // SIDE**2, advance(cosines, first % SIDE**2)
        for row in range(count + 1):
            start = (image * job.channels * SIDE**2 + first) * plane + (top + row) * columns
            for band in range(SIDE):
                for next_column in range(0, columns, LANES):
                    column = min(next_column, columns - LANES)
                    value = load(pointer(job.coefficients), start + band * plane + column)
                    growth = load(pointer(job.sizes), start + band * plane + column) / _size(job, first + band, value)
                    store(changes, band * pitch + column, (growth - 1.0) * value)
            target = _line(strip, channel, HOP * row, 0, pitch)
            for column in range(0, columns - 1, LANES):
                for phase in range(HOP):
                    left = right = splat(0.0)
                    for band in range(SIDE):
                        left = left + load(changes, band * pitch + column) * cosines[band * SIDE + HOP + phase]
                        right = right + load(changes, band * pitch + column + 1) * cosines[band * SIDE + phase]
                    store(phases, phase * LANES, left + right)
                for tap in range(SIDE):
                    for phase in range(HOP):
                        at = (tap * HOP + phase) * pitch + column
                        store(target, at, load(target, at) + load(phases, phase * LANES) * vertical[tap])


@njit(error_model="numpy")
def _merge(job: _Job, image: int, top: int, count: int, strip: Any, pitch: int) -> None:
    """The inverse of `_split`, added to the image."""
    own, share = scratch(3), np.float32(HOP**2 / SIDE**2)  # four patches cover each pixel
    for y in range(HOP * top, min(HOP * (top + count), job.height)):
        row = y - HOP * (top - 1)
        _recolour(strip, row, pitch, job.channels, pointer(job.colours), 1, job.channels, own)
        for channel in range(job.channels):
            start = ((image * job.channels + channel) * job.height + y) * job.width
            source, result = advance(pointer(job.pixels), start), advance(pointer(job.result), start)
            line = _line(strip, channel, row, 0, pitch)
            for column in range(job.width // HOP):
                for phase in range(HOP):
                    result[HOP * column + phase] = source[HOP * column + phase] + share * line[phase * pitch + column]
            for x in range(job.width // HOP * HOP, job.width):
                result[x] = source[x] + share * line[x % HOP * pitch + x // HOP]
