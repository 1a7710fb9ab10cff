"""MNIST-C's lines, stripes and outlines. Positions are given for 28x28, and stretch with the image."""

import math
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from skimage.feature import canny

from unshift.corruptions.pictures import Picture, grey

_SIDE = 28
_LINE_REACH = 2.3


def stripe(x: Picture, rng: Generator) -> Picture:
    columns = _grid(x)[1]
    return np.where((columns < 7) | (columns >= 21), 1 - x, x)


def dotted_line(x: Picture, rng: Generator) -> Picture:
    first_row, last_row = rng.integers(0, 27, 2)
    dots = _grid(x)[1] % 4 >= 2
    return x + dots * _line(x, complex(0, first_row), complex(27, last_row))


def zigzag(x: Picture, rng: Generator) -> Picture:
    start, span = complex(2, rng.integers(0, 27)), complex(23, rng.integers(-5, 5))
    length = abs(span)
    turns = [complex(along, 2 * (-1) ** index) for index, along in enumerate(np.arange(2, length, 4))]
    vertices = [start + vertex * span / length for vertex in (0, *turns, length)]
    return sum((_line(x, *ends) for ends in pairwise(vertices)), start=x)


def canny_edges(x: Picture, rng: Generator) -> Picture:
    return np.broadcast_to(canny(grey(x)[..., 0])[..., None], x.shape).astype(np.float32)


def _line(like: Picture, start: complex, end: complex) -> Picture:
    """A soft line from left to right. Points are complex numbers: column + row * 1j."""
    rows, columns = _grid(like)
    slope = (end - start).imag / (end - start).real
    distance = np.abs(rows - (start.imag + slope * (columns - start.real)))
    intensity = 1 + np.log(np.maximum(1 - distance / _LINE_REACH, 1 / math.e))
    return intensity * ((columns >= math.floor(start.real)) & (columns < math.ceil(end.real)))


def _grid(like: Picture) -> tuple[Picture, Picture]:
    """Each pixel's row and column on the 28x28 grid, shaped to broadcast against the picture."""
    rows, columns = (np.arange(side, dtype=np.float32) * _SIDE / side for side in like.shape[:2])
    return rows[:, None, None], columns[None, :, None]
