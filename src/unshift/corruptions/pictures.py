"""What the corruptions share. Each takes a picture, a generator and its constants, and returns a new picture."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Picture = NDArray[Any]  # floats of (height, width, 1 or 3) in 0..1; a result may overshoot, and is clipped later
Plane = NDArray[Any]  # floats of (height, width)

_LUMA = np.array([[0.299, 0.587, 0.114]], dtype=np.float32)


def to_picture(pixels: NDArray[np.uint8]) -> Picture:
    return np.divide(pixels, 255, dtype=np.float32, order="C")


def to_pixels(picture: Picture) -> NDArray[np.uint8]:
    """Truncate, as the published generators do. The margin keeps rounding error from darkening unchanged pixels."""
    return np.clip(picture * 255 + 1e-3, 0, 255).astype(np.uint8)


def grey(picture: Picture) -> Picture:
    return picture if picture.shape[2] == 1 else cv2.transform(picture, _LUMA)[..., None]


def paint(colour: tuple[int, int, int], like: Picture) -> Picture:
    """An RGB colour in 0..255 as one pixel with the channels of `like`."""
    pixel = to_picture(np.array([[colour]], dtype=np.uint8))
    return pixel if like.shape[2] == 3 else grey(pixel)


def gaussian_plane(like: Picture, rng: np.random.Generator, mean: float = 0, sd: float = 1) -> Plane:
    return rng.standard_normal(like.shape[:2], dtype=np.float32) * sd + mean


def smooth(values: Picture, sigma: float) -> Picture:
    """A Gaussian blur, cut at four sigma, with the edges repeated."""
    taps = 2 * int(4 * sigma + 0.5) + 1
    return cv2.GaussianBlur(values, (taps, taps), sigma, borderType=cv2.BORDER_REPLICATE).reshape(values.shape)


def warp(values: Picture, source_of: ArrayLike, border: int = cv2.BORDER_CONSTANT) -> Picture:
    """Resample bilinearly. `source_of` is the 2x3 matrix that takes an output's (column, row, 1) to its source."""
    matrix = np.asarray(source_of, dtype=np.float64)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, matrix, values.shape[1::-1], flags=flags, borderMode=border).reshape(values.shape)


def zoom(values: Picture, factor: float) -> Picture:
    """Enlarge the centre. The crop is in whole pixels, as published, which shifts a small image noticeably."""

    def along(side: int) -> tuple[float, float]:
        crop = math.ceil(side / factor)
        enlarged = round(crop * factor)
        step = (crop - 1) / max(enlarged - 1, 1)
        return step, (side - crop) // 2 + step * ((enlarged - side) // 2)

    (row_step, top), (column_step, left) = along(values.shape[0]), along(values.shape[1])
    return warp(values, [[column_step, 0, left], [0, row_step, top]], cv2.BORDER_REPLICATE)


def trail(values: Picture, radius: int, sigma: float, degrees: float) -> Picture:
    """Smear along a one-sided Gaussian of 2 * radius + 1 whole-pixel taps, with the edges repeated."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (taps / sigma) ** 2)
    angle = math.radians(degrees)
    rows, columns = (np.rint(taps * slope).astype(int) for slope in (math.sin(angle), math.cos(angle)))
    kernel = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1), dtype=np.float32)
    np.add.at(kernel, (rows - rows.min(), columns - columns.min()), weights / weights.sum())
    anchor = (int(-columns.min()), int(-rows.min()))
    return cv2.filter2D(values, -1, kernel, anchor=anchor, borderType=cv2.BORDER_REPLICATE).reshape(values.shape)
