"""The CPU kernel's passes over memory: find the range, sum the hinges, apply the map. The last two hit the cache."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from unshift.kernels.cpu_jobs import compiled
from unshift.kernels.cpu_knots import (
    BINS,
    CHANNEL_KNOTS,
    GROUP_FLOATS,
    GROUP_VECTORS,
    HIGH,
    HINGES,
    LAYER_FLOATS,
    LAYER_KNOTS,
    LAYER_VECTORS,
    LOW,
    add_excess,
    add_hinges,
    clear,
    find_targets,
    fit_map,
    from_unit,
    hinge,
    interpolate,
    set_bends,
    set_range,
    to_unit,
)
from unshift.kernels.cpu_moments import MOST_COLUMNS, match_columns, match_plane
from unshift.kernels.reference import LAYER_SAMPLES, LAYER_STRIDE
from unshift.kernels.simd import (
    LANES,
    advance,
    inlined,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    pointer,
    prefetch,
    scratch,
    smallest,
    splat,
    store,
    total,
)

_BLOCK_GROUPS = MOST_COLUMNS // LANES
_BLOCK_VECTORS = _BLOCK_GROUPS * GROUP_VECTORS
_TILE_ROWS = 8
_RUN = 32 * LANES  # values of a plane that are summed in one go
_CACHE_LINE = 16  # floats
_SAMPLE_VECTORS = LAYER_SAMPLES // LANES


class Job(NamedTuple):
    """One call, with memory by address. Planes need LANES positions; channels-last, a multiple of LANES channels."""

    source: int
    result: int
    images: int
    channels: int
    positions: int
    channels_last: bool
    floor_before: float
    floor_after: float
    table: int
    quantiles: int  # 0 for moment matching
    mix: int
    mix_stride: int
    layer_table: int
    layer_quantiles: int
    layer_strength: float


@compiled()
def run_serial(*fields: Any) -> None:
    job = Job(*fields)
    layers = _fit_layers(job)
    _run_share(job, layers, 0, 1)


@compiled(parallel=True)
def run_parallel(threads: int, *fields: Any) -> None:
    layers = _fit_layers(Job(*fields))  # before any thread overwrites the values that it samples
    for share in prange(threads):
        _run_share(Job(*fields), layers, np.int64(share), threads)


@njit(error_model="numpy")
def _run_share(job: Job, layers: Any, share: int, shares: int) -> None:
    groups = (job.channels + LANES - 1) // LANES
    at, stop = job.images * groups * share // shares, job.images * groups * (share + 1) // shares
    while at < stop:
        image, first = divmod(at, groups)
        layer = advance(pointer(layers.ctypes.data), image * LAYER_FLOATS)
        count = min(_BLOCK_GROUPS, groups - first, stop - at) if job.channels_last else 1
        if job.quantiles == 0:
            _match_moments(job, image, first * LANES, count)
        elif job.channels_last:
            _correct_columns(job, image, first * LANES, count, layer)
        else:
            _correct_planes(job, image, first * LANES, layer)
        at += count


@inlined
def _match_moments(job: Job, image: int, channel: int, count: int) -> None:
    size, before, after = job.positions, job.floor_before, job.floor_after
    for own in range(channel, channel + 1 if job.channels_last else min(channel + LANES, job.channels)):
        start = image * job.channels * size + own * (1 if job.channels_last else size)
        source, result = advance(pointer(job.source), start), advance(pointer(job.result), start)
        table, mix = _tables(job, image, own)
        if job.channels_last:
            match_columns(source, result, size, job.channels, count * LANES, table, mix, before, after)
        else:
            match_plane(source, result, size, table, mix, before, after)


@njit(error_model="numpy")
def _correct_planes(job: Job, image: int, channel: int, layer: Any) -> None:
    """Up to LANES channels, each contiguous."""
    size, lanes = job.positions, min(LANES, job.channels - channel)
    start = (image * job.channels + channel) * size
    source, result = advance(pointer(job.source), start), advance(pointer(job.result), start)
    table, mix = _tables(job, image, channel)
    _prefetch_next_rows(job, table)
    rows = minimum(lane_numbers(), lanes - 1)
    group = scratch(GROUP_VECTORS)
    for lane in range(lanes):
        group[LOW + lane], group[HIGH + lane] = _plane_range(advance(source, lane * size), size)
    set_range(group, job.floor_before, table, job.quantiles, rows)
    for lane in range(lanes):
        _sum_plane(advance(source, lane * size), size, group, CHANNEL_KNOTS, lane)
    fit_map(group, size, table, job.quantiles, rows, mix, layer, job.layer_strength != 0)
    for lane in range(lanes):
        _map_plane(advance(source, lane * size), advance(result, lane * size), size, group, lane, job.floor_after)


@inlined
def _plane_range(plane: Any, size: int) -> tuple[float, float]:
    low = high = load(plane, size - LANES)
    pairs = size // (2 * LANES) * (2 * LANES)
    for at in range(0, pairs, 2 * LANES):
        left, right = load(plane, at), load(plane, at + LANES)
        low, high = minimum(low, minimum(left, right)), maximum(high, maximum(left, right))
    rest = load(plane, min(pairs, size - LANES))
    return smallest(minimum(low, rest)), largest(maximum(high, rest))


@inlined
def _sum_plane(plane: Any, size: int, group: Any, knots: Any, lane: int) -> None:
    own, sums, excess = scratch(GROUP_VECTORS), scratch(LAYER_VECTORS), scratch(LAYER_VECTORS)
    _spread_lane(group, lane, own)
    # The last vector overlaps the one before it. Its repeated lanes count as zeros, which have no excess.
    whole = (size - 1) // LANES * LANES
    repeated = whole + LANES - size
    fresh = minimum(maximum(lane_numbers() - (repeated - 1), 0.0), 1.0)
    tail = to_unit(own, load(plane, size - LANES)) * fresh
    for knot in range(len(knots) - 1):
        store(excess, knot * LANES, hinge(knots, knot, tail) - knots[knot])
    for start in range(0, whole, _RUN):
        stop = min(start + _RUN, whole)
        clear(sums, knots)
        for at in range(start, stop, LANES):
            add_hinges(sums, knots, to_unit(own, load(plane, at)))
        add_excess(excess, knots, sums, (stop - start) // LANES)
    for knot in range(len(knots) - 1):
        group[HINGES + knot * LANES + lane] = total(load(excess, knot * LANES))


@inlined
def _map_plane(source: Any, result: Any, size: int, group: Any, lane: int, floor: float) -> None:
    own = scratch(GROUP_VECTORS)
    _spread_lane(group, lane, own)
    tail = _mapped(own, load(source, size - LANES), floor)  # first, because `result` may be `source`
    for at in range(0, size - LANES, LANES):
        store(result, at, _mapped(own, load(source, at), floor))
    store(result, size - LANES, tail)


@njit(error_model="numpy")
def _correct_columns(job: Job, image: int, channel: int, count: int, layer: Any) -> None:
    """`count` groups of channels that lie side by side at each position."""
    stride, size = job.channels, job.positions
    start = image * stride * size + channel
    source, result = advance(pointer(job.source), start), advance(pointer(job.result), start)
    block, sums = scratch(_BLOCK_VECTORS), scratch(BINS)

    for index in range(count):
        group = advance(block, index * GROUP_FLOATS)
        store(group, LOW, splat(np.inf))
        store(group, HIGH, splat(-np.inf))
        clear(advance(group, HINGES), CHANNEL_KNOTS)
    for top in range(0, size, _TILE_ROWS):
        for index in range(count):
            group = advance(block, index * GROUP_FLOATS)
            low, high = load(group, LOW), load(group, HIGH)
            for row in range(top, min(top + _TILE_ROWS, size)):
                values = load(source, row * stride + index * LANES)
                low, high = minimum(low, values), maximum(high, values)
            store(group, LOW, low)
            store(group, HIGH, high)
    for index in range(count):
        table, _ = _tables(job, image, channel + index * LANES)
        _prefetch_next_rows(job, table)
        set_range(advance(block, index * GROUP_FLOATS), job.floor_before, table, job.quantiles, lane_numbers())

    for top in range(0, size, _TILE_ROWS):
        for index in range(count):
            group = advance(block, index * GROUP_FLOATS)
            clear(sums, CHANNEL_KNOTS)
            for row in range(top, min(top + _TILE_ROWS, size)):
                add_hinges(sums, CHANNEL_KNOTS, to_unit(group, load(source, row * stride + index * LANES)))
            add_excess(advance(group, HINGES), CHANNEL_KNOTS, sums, min(_TILE_ROWS, size - top))
    for index in range(count):
        group = advance(block, index * GROUP_FLOATS)
        table, mix = _tables(job, image, channel + index * LANES)
        fit_map(group, size, table, job.quantiles, lane_numbers(), mix, layer, job.layer_strength != 0)

    for top in range(0, size, _TILE_ROWS):
        for index in range(count):
            group = advance(block, index * GROUP_FLOATS)
            for row in range(top, min(top + _TILE_ROWS, size)):
                at = row * stride + index * LANES
                store(result, at, _mapped(group, load(source, at), job.floor_after))


@njit(error_model="numpy")
def _fit_layers(job: Job) -> Any:
    """For each image, a group whose lanes all hold the layer term's map, times its strength."""
    layers = np.empty((job.images, LAYER_FLOATS), dtype=np.float32)
    if job.layer_strength == 0:
        return layers
    sample, own, at_knots = scratch(_SAMPLE_VECTORS), scratch(LAYER_VECTORS), scratch(LAYER_VECTORS)
    channel_stride, position_stride = (1, job.channels) if job.channels_last else (job.positions, 1)
    table, step = pointer(job.layer_table), LAYER_STRIDE % job.positions
    for image in range(job.images):
        source, position = advance(pointer(job.source), image * job.channels * job.positions), 0
        for pick in range(LAYER_SAMPLES):
            sample[pick] = source[pick * job.channels // LAYER_SAMPLES * channel_stride + position * position_stride]
            position += step if position + step < job.positions else step - job.positions
        layer = advance(pointer(layers.ctypes.data), image * LAYER_FLOATS)
        own[LOW], own[HIGH] = _plane_range(sample, LAYER_SAMPLES)
        set_range(own, job.floor_before, table, job.layer_quantiles, splat(0.0))
        _sum_plane(sample, LAYER_SAMPLES, own, LAYER_KNOTS, 0)
        for slot in range(0, LAYER_FLOATS, LANES):
            store(layer, slot, splat(own[slot]))
        mean = find_targets(layer, LAYER_KNOTS, LAYER_SAMPLES, table, job.layer_quantiles, splat(0.0), at_knots)
        for knot in range(len(LAYER_KNOTS)):
            delta = load(at_knots, knot * LANES) + mean - from_unit(layer, LAYER_KNOTS[knot])
            store(at_knots, knot * LANES, delta * job.layer_strength)
        set_bends(layer, LAYER_KNOTS, at_knots)
    return layers


@inlined
def _mapped(group: Any, values: Any, floor: float) -> Any:
    return maximum(floor, interpolate(group, CHANNEL_KNOTS, to_unit(group, values)))


@inlined
def _spread_lane(group: Any, lane: int, spread: Any) -> None:
    for slot in range(0, GROUP_FLOATS, LANES):
        store(spread, slot, splat(group[slot + lane]))


@inlined
def _tables(job: Job, image: int, channel: int) -> Any:
    table = advance(pointer(job.table), channel * (job.quantiles + 1))
    return table, advance(pointer(job.mix), image * job.mix_stride + channel * 4)


@inlined
def _prefetch_next_rows(job: Job, table: Any) -> None:
    """The model's weights have pushed the table out of the cache, and look-ups are too scattered to be foreseen."""
    floats = LANES * (job.quantiles + 1)
    for at in range(floats, 2 * floats, _CACHE_LINE):
        prefetch(table, at)
