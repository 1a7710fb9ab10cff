"""The CPU kernel's arithmetic on knots, for eight channels at once, one in each lane.

A *group* is scratch memory that holds those channels' state, one vector for each of the slots below.
"""

from typing import Any

import numpy as np
from numba import njit

from unshift.kernels import reference
from unshift.kernels.reference import BINS, MIN_RANGE, MIN_RANK_SPAN
from unshift.kernels.simd import LANES, gather, load, maximum, minimum, scratch, splat, store, truncate

LOW, HIGH, EXTENT, SCALE, BASE, HINGES = (slot * LANES for slot in range(6))  # HINGES: their sums, and then their bends
GROUP_VECTORS = 5 + BINS
GROUP_FLOATS = GROUP_VECTORS * LANES
KNOT_COUNT = BINS + 1

KNOTS = np.array(reference.KNOTS, dtype=np.float32)
_PER_WIDTH = 1 / np.diff(KNOTS)

inlined = njit(forceinline=True, error_model="numpy")


@inlined
def set_range(group: Any, floor: float, table: Any, quantiles: int, rows: Any) -> None:
    """From each channel's minimum and maximum, the map onto 0..1. `rows` is each lane's row of the table."""
    low = maximum(floor, load(group, LOW))
    narrowest = MIN_RANGE - gather(table, rows * (quantiles + 1) + quantiles // 2)
    extent = maximum(maximum(floor, load(group, HIGH)) - low, narrowest)
    store(group, LOW, low)
    store(group, EXTENT, extent)
    store(group, SCALE, 1.0 / extent)


@inlined
def find_targets(group: Any, count: int, table: Any, quantiles: int, rows: Any, targets: Any) -> Any:
    """From the hinges' sums over `count` values, write each knot's target. Returns the values' mean."""
    starts = rows * (quantiles + 1)
    per_value = 1.0 / splat(count)
    rank = splat(0.0)
    for knot in range(KNOT_COUNT):
        first = minimum(maximum(rank, 0.0), 1 - MIN_RANK_SPAN)
        rank = splat(1.0)
        if knot < BINS:
            above = load(group, HINGES + (knot + 1) * LANES) if knot + 1 < BINS else splat(count)
            rank = (above - load(group, HINGES + knot * LANES)) * per_value * _PER_WIDTH[knot]
        last = maximum(minimum(rank, 1.0), first + MIN_RANK_SPAN)
        area = _look_up(table, quantiles, starts, last) - _look_up(table, quantiles, starts, first)
        store(targets, knot * LANES, area / (last - first))
    return load(group, LOW) + load(group, EXTENT) * load(group, HINGES) * per_value


@inlined
def _look_up(table: Any, quantiles: int, starts: Any, rank: Any) -> Any:
    position = rank * quantiles
    cell = truncate(minimum(position, quantiles - 1))
    below = gather(table, starts + cell)
    return below + (gather(table, starts + cell + 1.0) - below) * (position - cell)


@inlined
def knot_values(group: Any, knot: int) -> Any:
    return load(group, LOW) + load(group, EXTENT) * KNOTS[knot]


@inlined
def set_bends(group: Any, at_knots: Any) -> None:
    """Store the piecewise-linear map through `at_knots` as a base and a bend for each hinge."""
    base = load(at_knots, 0)
    earlier = splat(0.0)
    for knot in range(BINS):
        slope = (load(at_knots, (knot + 1) * LANES) - load(at_knots, knot * LANES)) * _PER_WIDTH[knot]
        store(group, HINGES + knot * LANES, slope - earlier)
        base = base - (slope - earlier) * KNOTS[knot]
        earlier = slope
    store(group, BASE, base)


@inlined
def to_unit(group: Any, values: Any) -> Any:
    """Not clamped: the first hinge is, and that applies a ReLU which comes before the correction."""
    return (values - load(group, LOW)) * load(group, SCALE)


@inlined
def add_hinges(sums: Any, unit: Any) -> None:
    for knot in range(BINS):
        store(sums, knot * LANES, load(sums, knot * LANES) + maximum(KNOTS[knot], unit))


@inlined
def interpolate(group: Any, unit: Any) -> Any:
    # Two sums, so that each multiply-add need not wait for the one before it.
    even, odd = load(group, BASE), splat(0.0)
    for knot in range(0, BINS, 2):
        even = even + load(group, HINGES + knot * LANES) * maximum(KNOTS[knot], unit)
        odd = odd + load(group, HINGES + (knot + 1) * LANES) * maximum(KNOTS[knot + 1], unit)
    return even + odd


@njit(error_model="numpy")
def fit_map(group: Any, count: int, table: Any, quantiles: int, rows: Any, mix: Any, layer: Any, layered: bool) -> None:
    """Turn the group's sums into its channels' maps. `layer` is a group that holds the layer term's map."""
    at_knots = scratch(KNOT_COUNT)
    mean = find_targets(group, count, table, quantiles, rows, at_knots)
    keep, pull = gather(mix, rows * 4), gather(mix, rows * 4 + 1)
    shift = gather(mix, rows * 4 + 2) * mean + gather(mix, rows * 4 + 3)
    for knot in range(KNOT_COUNT):
        value = knot_values(group, knot)
        moved = keep * value + pull * load(at_knots, knot * LANES) + shift
        if layered:
            moved = moved + interpolate(layer, minimum(1.0, to_unit(layer, value)))
        store(at_knots, knot * LANES, moved)
    set_bends(group, at_knots)
