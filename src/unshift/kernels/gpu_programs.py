"""The GPU kernel's Triton programs. They follow `reference` step by step; a tuple holds one tensor for each knot."""

# Triton reads the annotations of a program's arguments as its own types, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs, disable-error-code="assignment, var-annotated, misc"
# ruff: noqa: RUF005
import triton
import triton.language as tl

from unshift.kernels import reference

BINS, KNOTS = tl.constexpr(reference.CHANNEL.bins), tl.constexpr(reference.CHANNEL.knots())
LAYER_BINS, LAYER_KNOTS = tl.constexpr(reference.LAYER.bins), tl.constexpr(reference.LAYER.knots())
MIN_RANGE = tl.constexpr(reference.MIN_RANGE)
VARIANCE_FLOOR, MEAN_FLOOR = tl.constexpr(reference.VARIANCE_FLOOR), tl.constexpr(reference.MEAN_FLOOR)
MIN_VARIANCE = tl.constexpr(reference.MIN_VARIANCE)
MIN_RANK_SPAN = tl.constexpr(reference.MIN_RANK_SPAN)
LAYER_SAMPLES = tl.constexpr(reference.LAYER_SAMPLES)
LAYER_STRIDE = tl.constexpr(reference.LAYER_STRIDE)
LAYER_FLOATS = tl.constexpr(3 + reference.LAYER.bins)  # a layer term's map: low, scale and its value at each knot


# Sizes are no constants, or each site and each image size would be compiled anew.
@triton.jit(do_not_specialize=["mix_stride", "quantiles"])
def correct_tile(
    source,
    result,
    table,
    mix,
    layers,
    mix_stride,
    channels,
    positions,
    quantiles,
    channels_last: tl.constexpr,
    relu_before: tl.constexpr,
    relu_after: tl.constexpr,
    layered: tl.constexpr,
    tile_channels: tl.constexpr,
    tile_positions: tl.constexpr,
    unroll: tl.constexpr,
):
    """Some channels of one image, in three passes: the range, the hinges' sums, the map. The last two hit the cache."""
    image, row, exists, position, offsets, step = _place(
        channels, positions, channels_last, tile_channels, tile_positions
    )
    source += offsets
    result += offsets
    table += row * (quantiles + 1)

    lows = tl.full((tile_channels, tile_positions), float("inf"), tl.float32)
    highs = -lows
    for start in tl.range(0, positions, tile_positions, loop_unroll_factor=unroll):
        inside = position < positions - start
        values = tl.load(source + start * step, exists & inside, other=0.0).to(tl.float32)
        lows = tl.where(inside, tl.minimum(lows, values), lows)
        highs = tl.where(inside, tl.maximum(highs, values), highs)
    low, extent = _range(lows, highs, table, quantiles, relu_before)
    scale = 1 / extent

    sums = ()
    for _ in tl.static_range(BINS):
        sums = sums + (tl.zeros((tile_channels, tile_positions), tl.float32),)
    for start in tl.range(0, positions, tile_positions, loop_unroll_factor=unroll):
        inside = exists & (position < positions - start)
        unit = tl.where(inside, (tl.load(source + start * step, inside, other=0.0).to(tl.float32) - low) * scale, 0.0)
        added = ()
        for knot in tl.static_range(BINS):
            added = added + (sums[knot] + _share_above(unit, KNOTS[knot], KNOTS[knot + 1]),)
        sums = added
    targets, mean = _targets(sums, KNOTS, BINS, positions, table, quantiles)

    mix += image * mix_stride + row * 4
    keep, pull = tl.load(mix), tl.load(mix + 1)
    shift = tl.load(mix + 2) * (low + extent * mean) + tl.load(mix + 3)
    at_knots = ()
    for knot in tl.static_range(BINS + 1):
        value = low + extent * KNOTS[knot]
        moved = keep * value + pull * targets[knot] + shift
        if layered:
            moved += _layer_delta(layers + image * LAYER_FLOATS, value)
        at_knots = at_knots + (moved,)

    for start in tl.range(0, positions, tile_positions, loop_unroll_factor=unroll):
        inside = exists & (position < positions - start)
        values = tl.load(source + start * step, inside, other=0.0, eviction_policy="evict_first").to(tl.float32)
        mapped = _interpolate(at_knots, KNOTS, BINS, (values - low) * scale) + values * 0.0  # the product keeps a NaN
        tl.store(result + start * step, _relu(mapped, relu_after), inside)


@triton.jit(do_not_specialize=["mix_stride"])
def match_moments_tile(
    source,
    result,
    table,
    mix,
    mix_stride,
    channels,
    positions,
    channels_last: tl.constexpr,
    relu_before: tl.constexpr,
    relu_after: tl.constexpr,
    tile_channels: tl.constexpr,
    tile_positions: tl.constexpr,
    unroll: tl.constexpr,
):
    """Some channels of one image, in two passes: the sums, and the straight line."""
    image, row, exists, position, offsets, step = _place(
        channels, positions, channels_last, tile_channels, tile_positions
    )
    source += offsets
    result += offsets
    sums = tl.zeros((tile_channels, tile_positions), tl.float32)
    squares = sums
    for start in tl.range(0, positions, tile_positions, loop_unroll_factor=unroll):
        values = tl.load(source + start * step, exists & (position < positions - start), other=0.0).to(tl.float32)
        values = _relu(values, relu_before)
        sums += values
        squares += values * values

    mean, target = tl.sum(sums, 1, keep_dims=True) / positions, tl.load(table + row)
    variance = tl.sum(squares, 1, keep_dims=True) / positions - mean * mean * (1 - MEAN_FLOOR)
    variance += tl.maximum(target * target * VARIANCE_FLOOR, MIN_VARIANCE)
    mix += image * mix_stride + row * 4
    pull = tl.load(mix + 1) * target * tl.rsqrt(variance / (1 + VARIANCE_FLOOR))
    gain, bias = tl.load(mix) + pull, (tl.load(mix + 2) - pull) * mean + tl.load(mix + 3)

    for start in tl.range(0, positions, tile_positions, loop_unroll_factor=unroll):
        inside = exists & (position < positions - start)
        values = tl.load(source + start * step, inside, other=0.0, eviction_policy="evict_first").to(tl.float32)
        tl.store(result + start * step, _relu(_relu(values, relu_before) * gain + bias, relu_after), inside)


@triton.jit
def _place(channels, positions, channels_last: tl.constexpr, tile_channels: tl.constexpr, tile_positions: tl.constexpr):
    """Where this program's tile lies. `row` is each channel's number, kept in bounds; `step` is a position's stride."""
    tiles = tl.cdiv(channels, tile_channels)
    image = (tl.program_id(0) // tiles).to(tl.int64)
    channel = tl.program_id(0) % tiles * tile_channels + tl.arange(0, tile_channels)[:, None]
    position = tl.arange(0, tile_positions)[None, :]
    step = channels if channels_last else 1
    offsets = position * channels + channel if channels_last else channel * positions + position
    offsets += image * channels * positions
    return image, tl.minimum(channel, channels - 1), channel < channels, position, offsets, step


@triton.jit
def _relu(values, wanted: tl.constexpr):
    if wanted:
        values = tl.maximum(values, 0.0, propagate_nan=tl.PropagateNan.ALL)
    return values


@triton.jit(do_not_specialize=["channels", "positions", "quantiles"])
def fit_layer(
    source,
    layers,
    table,
    strength,
    channels,
    positions,
    quantiles,
    channels_last: tl.constexpr,
    relu_before: tl.constexpr,
):
    """The layer term's map for one image, times its strength."""
    image = tl.program_id(0).to(tl.int64)
    picks = tl.arange(0, LAYER_SAMPLES)[None, :]
    channel, position = picks * channels // LAYER_SAMPLES, picks * LAYER_STRIDE % positions
    offsets = position * channels + channel if channels_last else channel * positions + position
    sample = tl.load(source + image * channels * positions + offsets).to(tl.float32)
    low, extent = _range(sample, sample, table, quantiles, relu_before)
    shares = ()
    for knot in tl.static_range(LAYER_BINS):
        shares = shares + (_share_above((sample - low) / extent, LAYER_KNOTS[knot], LAYER_KNOTS[knot + 1]),)
    targets, mean = _targets(shares, LAYER_KNOTS, LAYER_BINS, LAYER_SAMPLES, table, quantiles)
    layers += image * LAYER_FLOATS + tl.zeros((1, 1), tl.int32)
    tl.store(layers, low)
    tl.store(layers + 1, 1 / extent)
    for knot in tl.static_range(LAYER_BINS + 1):
        tl.store(layers + 2 + knot, strength * (targets[knot] + extent * (mean - LAYER_KNOTS[knot])))


@triton.jit
def _range(lows, highs, table, quantiles, relu_before: tl.constexpr):
    low, high = tl.min(lows, 1, keep_dims=True), tl.max(highs, 1, keep_dims=True)
    if relu_before:
        low, high = tl.maximum(low, 0.0), tl.maximum(high, 0.0)
    return low, tl.maximum(high - low, -tl.load(table + quantiles // 2) + MIN_RANGE)


@triton.jit
def _share_above(unit, knot: tl.constexpr, following: tl.constexpr):
    """The difference of two hinges, scaled to 0..1: one saturating multiply-add. The first applies a ReLU too."""
    per_width: tl.constexpr = 1 / (following - knot)
    return tl.minimum(tl.maximum(unit * per_width - knot * per_width, 0.0), 1.0)


@triton.jit
def _targets(sums, knots: tl.constexpr, bins: tl.constexpr, count, table, quantiles):
    """Each knot's target, and the mean on the unit scale."""
    targets = ()
    above = tl.full((sums[0].shape[0], 1), 1.0, tl.float32)
    mean = above * 0.0
    for knot in tl.static_range(bins + 1):
        first = tl.minimum(1 - above, 1 - MIN_RANK_SPAN)
        above = above * 0.0
        if knot < bins:
            above = tl.sum(sums[knot], 1, keep_dims=True) / count
            mean += above * (knots[knot + 1] - knots[knot])
        last = tl.maximum(1 - above, first + MIN_RANK_SPAN)
        targets = targets + ((_look_up(table, last, quantiles) - _look_up(table, first, quantiles)) / (last - first),)
    return targets, mean


@triton.jit
def _look_up(table, rank, quantiles):
    position = rank * quantiles
    cell = tl.minimum(tl.maximum(position.to(tl.int32), 0), quantiles - 1)
    below = tl.load(table + cell)
    return below + (tl.load(table + cell + 1) - below) * (position - cell.to(tl.float32))


@triton.jit
def _interpolate(at_knots, knots: tl.constexpr, bins: tl.constexpr, unit):
    mapped = at_knots[0]
    for knot in tl.static_range(bins):
        mapped = mapped + (at_knots[knot + 1] - at_knots[knot]) * _share_above(unit, knots[knot], knots[knot + 1])
    return mapped


@triton.jit
def _layer_delta(layer, value):
    at_knots = ()
    for knot in tl.static_range(LAYER_BINS + 1):
        at_knots = at_knots + (tl.load(layer + 2 + knot),)
    return _interpolate(at_knots, LAYER_KNOTS, LAYER_BINS, (value - tl.load(layer)) * tl.load(layer + 1))
