"""Random textures in 0..1: clouds for fog, and ice for frost."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unshift.corruptions.pictures import Picture, Plane, gaussian_plane, smooth

_BARBS = 7  # on each side of a crystal's stem
_SUBPIXEL_BITS = 4


def plasma(side: int, decay: float, rng: Generator) -> Plane:
    """A diamond-square map that wraps around. `side` is a power of two; a larger `decay` gives a smoother map."""

    def jittered_mean(sum_of_four: Plane, amplitude: float) -> Plane:
        return sum_of_four / 4 + amplitude * (2 * rng.random(sum_of_four.shape, dtype=np.float32) - 1)

    corners: Plane = np.zeros((1, 1), dtype=np.float32)
    amplitude = 1.0
    while len(corners) < side:
        across, down = corners + np.roll(corners, -1, axis=1), corners + np.roll(corners, -1, axis=0)
        centres = jittered_mean(across + np.roll(across, -1, axis=0), amplitude)
        finer = np.empty((2 * len(corners),) * 2, dtype=np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = corners, centres
        finer[::2, 1::2] = jittered_mean(across + centres + np.roll(centres, 1, axis=0), amplitude)
        finer[1::2, ::2] = jittered_mean(down + centres + np.roll(centres, 1, axis=1), amplitude)
        corners, amplitude = finer, amplitude / decay**2
    return (corners - corners.min()) / np.ptp(corners)


def ice(like: Picture, rng: Generator, crystal_size: float, grain_sd: float) -> Plane:
    """A frosted pane: uneven haze, feathery crystals of about `crystal_size` pixels, and fine grain."""
    height, width = like.shape[:2]
    haze = cv2.resize(plasma(32, 1.4, rng), (width, height), interpolation=cv2.INTER_CUBIC)
    crystals = smooth(_crystals(height, width, crystal_size, rng), 0.6)
    grain = smooth(gaussian_plane(like, rng, sd=grain_sd), 0.6)
    pane = rng.uniform(0.4, 0.85) + 0.4 * (haze - 0.5) + grain
    return np.clip(pane + (1 - pane) * 0.7 * crystals, 0, 1)


def _crystals(height: int, width: int, size: float, rng: Generator) -> Plane:
    """Stems with barbs at 60 degrees that shorten toward the tip. Points are complex numbers: column + row * 1j."""
    count = math.ceil(rng.uniform(1.5, 3.5) * height * width / (size + 4) ** 2)
    roots = rng.uniform(0, width, (count, 1)) + 1j * rng.uniform(0, height, (count, 1))
    stems = size * rng.uniform(0.4, 1.6, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
    along = rng.random((count, 2 * _BARBS))
    turns = np.exp(1j * np.pi / 3 * np.tile([1, -1], _BARBS))
    canvas = np.zeros((height, width), dtype=np.uint8)
    _draw(canvas, roots + along * stems, 0.4 * (1 - along) * stems * turns, brightness=170)
    _draw(canvas, roots, stems, brightness=255)
    return canvas.astype(np.float32) / 255


def _draw(canvas: NDArray[np.uint8], starts: NDArray, spans: NDArray, brightness: int) -> None:
    ends = np.stack([starts.ravel(), (starts + spans).ravel()], axis=1) * 2**_SUBPIXEL_BITS
    lines = np.stack([ends.real, ends.imag], axis=2).astype(np.int32)
    cv2.polylines(canvas, list(lines), isClosed=False, color=brightness, lineType=cv2.LINE_AA, shift=_SUBPIXEL_BITS)
