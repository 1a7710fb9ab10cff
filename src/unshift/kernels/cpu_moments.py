"""The CPU kernel for moment matching: one pass sums the values and their squares, and one applies a gain and a bias."""

from typing import Any

import numpy as np
from numba import njit

from unshift.kernels.reference import MEAN_FLOOR, MIN_VARIANCE, VARIANCE_FLOOR
from unshift.kernels.simd import (
    LANES,
    advance,
    inlined,
    lane_numbers,
    load,
    maximum,
    minimum,
    scratch,
    splat,
    store,
    total,
)

MOST_COLUMNS = 256  # channels-last: this many channels side by side, for long runs of memory
_MOST_VECTORS = MOST_COLUMNS // LANES
_TILE_ROWS = 16


@njit(error_model="numpy")
def match_plane(source: Any, result: Any, size: int, table: Any, mix: Any, before: float, after: float) -> None:
    """One contiguous channel of at least LANES values. `before` and `after` are floors on its values."""
    # The last vector overlaps the one before it, so its repeated lanes count as zeros.
    whole = (size - 1) // LANES * LANES
    tail = maximum(before, load(source, size - LANES))
    sums = tail * minimum(maximum(lane_numbers() - (whole + LANES - size - 1), 0.0), 1.0)
    squares, other_sums, other_squares = sums * sums, splat(0.0), splat(0.0)
    for at in range(0, whole, LANES):
        values = maximum(before, load(source, at))
        # Two of each take turns, so that an addition need not wait for the one before it.
        sums, other_sums = other_sums, sums + values
        squares, other_squares = other_squares, squares + values * values
    gain, bias = _fit(total(sums + other_sums) / size, total(squares + other_squares) / size, table[0], mix)
    for at in range(0, size - LANES, LANES):
        store(result, at, maximum(after, maximum(before, load(source, at)) * gain + bias))
    store(result, size - LANES, maximum(after, tail * gain + bias))


@njit(error_model="numpy")
def match_columns(
    source: Any, result: Any, size: int, stride: int, width: int, table: Any, mix: Any, before: float, after: float
) -> None:
    """`width` channels, a multiple of LANES, that lie side by side at each position."""
    first, second = scratch(_MOST_VECTORS), scratch(_MOST_VECTORS)  # the two sums, and then the gain and the bias
    for column in range(0, width, LANES):
        store(first, column, splat(0.0))
        store(second, column, splat(0.0))
    for top in range(0, size, _TILE_ROWS):
        for column in range(0, width, LANES):
            sums = squares = splat(0.0)
            for row in range(top, min(top + _TILE_ROWS, size)):
                values = maximum(before, load(source, row * stride + column))
                sums, squares = sums + values, squares + values * values
            store(first, column, load(first, column) + sums)
            store(second, column, load(second, column) + squares)
    for at in range(width):
        first[at], second[at] = _fit(first[at] / size, second[at] / size, table[at], advance(mix, 4 * at))
    for row in range(size):
        for column in range(0, width, LANES):
            values = maximum(before, load(source, row * stride + column))
            store(result, row * stride + column, maximum(after, values * load(first, column) + load(second, column)))


@inlined
def _fit(mean: float, mean_square: float, target: float, mix: Any) -> tuple[float, float]:
    variance = mean_square - (1 - MEAN_FLOOR) * mean * mean + max(VARIANCE_FLOOR * target * target, MIN_VARIANCE)
    pull = mix[1] * target * np.sqrt((1 + VARIANCE_FLOOR) / variance)
    return mix[0] + pull, (mix[2] - pull) * mean + mix[3]
