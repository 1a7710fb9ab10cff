"""The GPU kernel: Triton, with no host synchronisation, so that CUDA graphs capture it."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from unshift.kernels.gpu_programs import LAYER_FLOATS, correct_tile, fit_layer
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
    layers = table  # not read without a layer term
    with torch.cuda.device_of(planes):
        if layer_strength:
            layers = table.new_empty(images, LAYER_FLOATS.value)
            fit_layer[(images,)](
                source,
                layers,
                layer_table,
                float(layer_strength),
                channels=channels,
                positions=positions,
                quantiles=layer_table.shape[1] - 1,
                channels_last=channels_last,
                relu_before=relu == Relu.BEFORE,
            )
        correct_tile[(images * cdiv(channels, tile.channels),)](
            source,
            result,
            table,
            mix,
            layers,
            mix.stride(0) if mix.shape[0] > 1 else 0,
            channels=channels,
            positions=positions,
            quantiles=table.shape[1] - 1,
            channels_last=channels_last,
            relu_before=relu == Relu.BEFORE,
            relu_after=relu == Relu.AFTER,
            layered=bool(layer_strength),
            tile_channels=tile.channels,
            tile_positions=tile.positions,
            unroll=tile.unroll,
            num_warps=tile.warps,
        )
    return result


@cache
def choose_tile(positions: int, channels_last: bool) -> Tile:
    if channels_last:
        return Tile(32, 16, 4, 2)
    across = min(max(next_power_of_2(positions) // 8, 8), 512)
    return Tile(max(512 // across, 1) if positions > 64 else 16, across, 4, 2)
