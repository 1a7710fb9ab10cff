"""The GPU kernel: Triton, with no host synchronisation, so that CUDA graphs capture it."""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from unshift.kernels.gpu_programs import LAYER_FLOATS, correct_tile, fit_layer, match_moments_tile
from unshift.kernels.reference import Correction, Relu


class Tile(NamedTuple):
    channels: int
    positions: int
    warps: int
    unroll: int


def correct(planes: Tensor, correction: Correction, relu: Relu, *, overwrite: bool, tile: Tile | None = None) -> Tensor:
    images, channels, positions = planes.shape
    channels_last = not planes.is_contiguous() and planes.mT.is_contiguous()
    source = planes if channels_last else planes.contiguous()
    result = source if overwrite or source is not planes else torch.empty_like(source)
    table, mix, layer_table, layer_strength = correction
    tile = tile or choose_tile(positions, channels_last)
    shape = {"channels": channels, "positions": positions, "channels_last": channels_last}
    shape |= {"relu_before": relu == Relu.BEFORE}
    options = shape | {"relu_after": relu == Relu.AFTER, "mix_stride": mix.stride(0) if mix.shape[0] > 1 else 0}
    options |= {"tile_channels": tile.channels, "tile_positions": tile.positions, "unroll": tile.unroll}
    grid, quantiles = (images * cdiv(channels, tile.channels),), table.shape[1] - 1
    with torch.cuda.device_of(planes):
        if not quantiles:
            match_moments_tile[grid](source, result, table, mix, **options, num_warps=tile.warps)
            return result
        layers = table  # not read without a layer term
        if layer_strength:
            layers, layer_quantiles = table.new_empty(images, LAYER_FLOATS.value), layer_table.shape[1] - 1
            fit_layer[(images,)](source, layers, layer_table, float(layer_strength), quantiles=layer_quantiles, **shape)
        options |= {"quantiles": quantiles, "layered": bool(layer_strength)}
        correct_tile[grid](source, result, table, mix, layers, **options, num_warps=tile.warps)
    return result


def choose_tile(positions: int, channels_last: bool) -> Tile:
    """There are few, as each is compiled anew."""
    if channels_last:
        return Tile(32, 16, 4, 2)
    return Tile(1, 512, 4, 2) if positions > 2048 else Tile(16, 32, 4, 2)
