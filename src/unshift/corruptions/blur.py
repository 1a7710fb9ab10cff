"""Blurs."""

import cv2
import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unshift.corruptions.pictures import Picture, smooth, to_picture, to_pixels, trail, zoom


def gaussian_blur(x: Picture, rng: Generator, sigma: float) -> Picture:
    return smooth(x, sigma)


def defocus_blur(x: Picture, rng: Generator, radius: float, sigma: float) -> Picture:
    reach, taps = (8, 3) if radius <= 8 else (int(radius), 5)
    rows, columns = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (rows**2 + columns**2 <= radius**2).astype(np.float32)
    # Not normalised again after smoothing: the published discs that touch their grid's edge brighten by 1%.
    kernel = cv2.GaussianBlur(disc / disc.sum(), (taps, taps), sigma)
    return cv2.filter2D(x, -1, kernel).reshape(x.shape)


def motion_blur(x: Picture, rng: Generator, radius: int, sigma: float) -> Picture:
    return trail(x, radius, sigma, degrees=rng.uniform(-45, 45))


def zoom_blur(x: Picture, rng: Generator, step: float, count: int) -> Picture:
    return sum((zoom(x, 1 + step * index) for index in range(count)), start=x) / (count + 1)


def glass_blur(x: Picture, rng: Generator, sigma: float, reach: int, passes: int, swap: bool = False) -> Picture:
    """Blur, replace each pixel with a neighbour, and blur again.

    With `swap`, as in MNIST-C, half of the pixels trade places with their neighbour instead.
    """
    pixels = to_pixels(smooth(x, sigma))
    for _ in range(passes):
        offsets = rng.integers(-reach, reach, (*x.shape[:2], 2), dtype=np.int8)
        if swap:
            offsets *= rng.integers(0, 2, (*x.shape[:2], 1), dtype=np.int8)
        _move_pixels(pixels, offsets, reach, swap)
    return smooth(to_picture(pixels), sigma)


@numba.njit(cache=True, nogil=True)
def _move_pixels(pixels: NDArray[np.uint8], offsets: NDArray[np.int8], reach: int, swap: bool) -> None:
    """Compiled, not vectorised, because each move sees the moves before it."""
    height, width, channels = pixels.shape
    for row in range(height - reach, reach, -1):
        for column in range(width - reach, reach, -1):
            other_row, other_column = row + offsets[row, column, 0], column + offsets[row, column, 1]
            for channel in range(channels):
                own = pixels[row, column, channel]
                pixels[row, column, channel] = pixels[other_row, other_column, channel]
                if swap:
                    pixels[other_row, other_column, channel] = own
