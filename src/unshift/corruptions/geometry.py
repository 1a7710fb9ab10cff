"""Corruptions that move pixels: the elastic transform, and MNIST-C's affine maps."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.fft import dctn, idctn, rfft

from unshift.corruptions.pictures import Picture, warp


def elastic_transform(
    x: Picture, rng: Generator, amplitude: float, sigma: float, jitter: float, unit: float = 1
) -> Picture:
    """A random affine map, then a smooth random displacement. The constants are in `unit`s of the short side."""
    height, width = x.shape[:2]
    short_side = min(height, width)
    amplitude, sigma, jitter = (constant * unit * short_side for constant in (amplitude, sigma, jitter))

    anchors = [width // 2, height // 2] + max(short_side // 3, 1) * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = anchors + rng.uniform(-jitter, jitter, anchors.shape)
    x = warp(x, cv2.getAffineTransform(moved.astype(np.float32), anchors.astype(np.float32)), cv2.BORDER_REFLECT_101)
    if not amplitude:
        return x

    noise = 2 * rng.random((2, height, width), dtype=np.float32) - 1
    rows, columns = np.indices((height, width), dtype=np.float32) + amplitude * _smooth_reflected(noise, sigma)
    return cv2.remap(x, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT).reshape(x.shape)


def shear(x: Picture, rng: Generator, radians: float) -> Picture:
    angle = radians * rng.choice([-1, 1])
    return _about_centre(x, [[1, -math.sin(angle)], [0, math.cos(angle)]])


def rotate(x: Picture, rng: Generator, radians: float) -> Picture:
    angle = radians * rng.choice([-1, 1])
    return _about_centre(x, [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def scale(x: Picture, rng: Generator, factor: float) -> Picture:
    return _about_centre(x, np.eye(2) / factor)


def translate(x: Picture, rng: Generator, share: float) -> Picture:
    shift = np.rint(share * np.array(x.shape[1::-1])) * rng.choice([-1, 1], 2)
    return warp(x, np.column_stack([np.eye(2), shift]))


def _about_centre(x: Picture, source_of: ArrayLike) -> Picture:
    linear = np.asarray(source_of)
    centre = (np.array(x.shape[1::-1]) - 1) / 2
    return warp(x, np.column_stack([linear, centre - linear @ centre]))


def _smooth_reflected(planes: NDArray[np.floating], sigma: float) -> NDArray[np.float32]:
    """A Gaussian blur, cut at three sigma, with reflected edges.

    The widest kernel is several times the image. In the cosine basis it is one multiplication, whatever its width.
    """
    reach = int(3 * sigma + 0.5)
    taps = np.arange(-reach, reach + 1)
    weights = np.exp(-0.5 * (taps / sigma) ** 2)

    def response(side: int) -> NDArray[np.float32]:
        one_period = np.bincount(taps % (2 * side), weights / weights.sum(), minlength=2 * side)
        return rfft(one_period).real[:side].astype(np.float32)

    return idctn(dctn(planes, axes=(1, 2)) * np.outer(*map(response, planes.shape[1:])), axes=(1, 2))
