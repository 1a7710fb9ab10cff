"""The CPU kernel's arithmetic on knots, for several channels at once, one in each lane.

A *group* is scratch memory that holds those channels' state, one vector for each of the slots below.
`knots` is CHANNEL_KNOTS or LAYER_KNOTS: tuples, whose length is known when compiling, so that loops over them unroll.
"""

from typing import Any

import numpy as np
from numba import njit

from unshift.kernels.reference import CHANNEL, LAYER, MIN_RANGE, MIN_RANK_SPAN
from unshift.kernels.simd import (
    LANES,
    at_least,
    gather_pairs,
    inlined,
    load,
    maximum,
    minimum,
    scratch,
    splat,
    store,
    truncate,
)

LOW, HIGH, EXTENT, SCALE, BASE, HINGES = (slot * LANES for slot in range(6))  # HINGES: their excess, then their bends
BINS = CHANNEL.bins
GROUP_VECTORS, LAYER_VECTORS = 5 + BINS, 5 + LAYER.bins
GROUP_FLOATS, LAYER_FLOATS = GROUP_VECTORS * LANES, LAYER_VECTORS * LANES
CHANNEL_KNOTS, LAYER_KNOTS = (tuple(map(np.float32, spacing.knots())) for spacing in (CHANNEL, LAYER))


@inlined
def set_range(group: Any, floor: float, table: Any, quantiles: int, rows: Any) -> None:
    """From each channel's minimum and maximum, the map onto 0..1. `rows` is each lane's row of the table."""
    low = maximum(floor, load(group, LOW))
    narrowest = MIN_RANGE - gather_pairs(table, rows * (quantiles + 1) + quantiles // 2)[0]
    extent = maximum(maximum(floor, load(group, HIGH)) - low, narrowest)
    store(group, LOW, low)
    store(group, EXTENT, extent)
    store(group, SCALE, 1.0 / extent)


@inlined
def find_targets(group: Any, knots: Any, count: int, table: Any, quantiles: int, rows: Any, targets: Any) -> Any:
    """From the hinges' excess over `count` values, write each knot's target. Returns the values' mean."""
    starts, bins = rows * (quantiles + 1), len(knots) - 1
    per_value = 1.0 / splat(count)
    rank = splat(0.0)
    for knot in range(bins + 1):
        first = minimum(maximum(rank, 0.0), 1 - MIN_RANK_SPAN)
        rank = splat(1.0)
        if knot < bins:
            above = load(group, HINGES + (knot + 1) * LANES) if knot + 1 < bins else splat(0.0)
            rank = 1.0 + (above - load(group, HINGES + knot * LANES)) * per_value * _per_width(knots, knot)
        last = maximum(minimum(rank, 1.0), first + MIN_RANK_SPAN)
        area = _look_up(table, quantiles, starts, last) - _look_up(table, quantiles, starts, first)
        store(targets, knot * LANES, area / (last - first))
    return load(group, LOW) + load(group, EXTENT) * load(group, HINGES) * per_value


@inlined
def _look_up(table: Any, quantiles: int, starts: Any, rank: Any) -> Any:
    position = rank * quantiles
    cell = truncate(minimum(position, quantiles - 1))
    below, above = gather_pairs(table, starts + cell)
    return below + (above - below) * (position - cell)


@inlined
def _per_width(knots: Any, knot: int) -> Any:
    return np.float32(1) / (knots[knot + 1] - knots[knot])


@inlined
def from_unit(group: Any, unit: Any) -> Any:
    return load(group, LOW) + load(group, EXTENT) * unit


@inlined
def to_unit(group: Any, values: Any) -> Any:
    """Not clamped: the first hinge is, and that applies a ReLU which comes before the correction."""
    return (values - load(group, LOW)) * load(group, SCALE)


@inlined
def set_bends(group: Any, knots: Any, at_knots: Any) -> None:
    """Store the piecewise-linear map through `at_knots` as a base and a bend for each hinge."""
    base = load(at_knots, 0)
    earlier = splat(0.0)
    for knot in range(len(knots) - 1):
        slope = (load(at_knots, (knot + 1) * LANES) - load(at_knots, knot * LANES)) * _per_width(knots, knot)
        store(group, HINGES + knot * LANES, slope - earlier)
        base = base - (slope - earlier) * knots[knot]
        earlier = slope
    store(group, BASE, base)


@inlined
def hinge(knots: Any, knot: int, unit: Any) -> Any:
    return at_least(knots[knot], unit) if knot else maximum(0.0, unit)  # the first carries a NaN on


@inlined
def clear(sums: Any, knots: Any) -> None:
    for knot in range(len(knots) - 1):
        store(sums, knot * LANES, splat(0.0))


@inlined
def add_hinges(sums: Any, knots: Any, unit: Any) -> None:
    for knot in range(len(knots) - 1):
        store(sums, knot * LANES, load(sums, knot * LANES) + hinge(knots, knot, unit))


@inlined
def add_excess(excess: Any, knots: Any, sums: Any, count: int) -> None:
    """Add how far `count` hinges lay above their knot. In one long sum, the knot would always round the same way."""
    for knot in range(len(knots) - 1):
        above = load(sums, knot * LANES) - np.float32(count) * knots[knot]
        store(excess, knot * LANES, load(excess, knot * LANES) + above)


@inlined
def interpolate(group: Any, knots: Any, unit: Any) -> Any:
    # Two sums, so that each multiply-add need not wait for the one before it.
    even, odd = load(group, BASE), splat(0.0)
    for knot in range(0, len(knots) - 1, 2):
        even = even + load(group, HINGES + knot * LANES) * hinge(knots, knot, unit)
        odd = odd + load(group, HINGES + (knot + 1) * LANES) * hinge(knots, knot + 1, unit)
    return even + odd


@njit(error_model="numpy")
def fit_map(group: Any, count: int, table: Any, quantiles: int, rows: Any, mix: Any, layer: Any, layered: bool) -> None:
    """Turn the group's sums into its channels' maps. `layer` is a group that holds the layer term's map."""
    at_knots = scratch(GROUP_VECTORS)
    mean = find_targets(group, CHANNEL_KNOTS, count, table, quantiles, rows, at_knots)
    (keep, pull), (mean_weight, offset) = gather_pairs(mix, rows * 4), gather_pairs(mix, rows * 4 + 2)
    shift = mean_weight * mean + offset
    for knot in range(BINS + 1):
        value = from_unit(group, CHANNEL_KNOTS[knot])
        moved = keep * value + pull * load(at_knots, knot * LANES) + shift
        if layered:
            moved = moved + interpolate(layer, LAYER_KNOTS, minimum(1.0, to_unit(layer, value)))
        store(at_knots, knot * LANES, moved)
    set_bends(group, CHANNEL_KNOTS, at_knots)
