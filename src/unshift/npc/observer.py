"""Collect what a calibration needs from a stream of clean images, in constant memory."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from unshift.modules import placement
from unshift.npc.shift_score import ImageStatistics
from unshift.npc.targets import Barycenter, Targets, sum_sorted_channels, sum_sorted_layer
from unshift.sites import Activation, Interceptor, Layout, find_calls

_STATISTICS_KEPT = 2048
IMAGES_KEPT = 32


@dataclass
class Observations:
    """The samples are the images with the lowest digests, so they depend on no order, batching or sharding."""

    images: int = 0
    unusable: int = 0
    image_shape: tuple[int, ...] = ()
    short_sides: set[int] = field(default_factory=set)
    calls: dict[str, Layout | None] = field(default_factory=dict)
    channels: defaultdict[str, Barycenter] = field(default_factory=lambda: defaultdict(Barycenter))
    layers: defaultdict[str, Barycenter] = field(default_factory=lambda: defaultdict(Barycenter))
    statistics: dict[bytes, Tensor] = field(default_factory=dict)
    sample: dict[bytes, Tensor] = field(default_factory=dict)

    def merge(self, other: "Observations") -> None:
        self.images += other.images
        self.unusable += other.unusable
        self.image_shape = self.image_shape or other.image_shape
        self.short_sides |= other.short_sides
        self.calls |= {name: layout for name, layout in other.calls.items() if name not in self.calls}
        for ours, theirs in ((self.channels, other.channels), (self.layers, other.layers)):
            for name, barycenter in theirs.items():
                assert barycenter.total is not None
                ours[name].add(barycenter.total, barycenter.count)
        self.statistics = _lowest(self.statistics | other.statistics, _STATISTICS_KEPT)
        self.sample = {key: image.clone() for key, image in _lowest(self.sample | other.sample, IMAGES_KEPT).items()}

    def targets(self) -> dict[str, Targets]:
        return {
            name: Targets(layout, self.channels[name].mean(), self.layers[name].mean())
            for name, layout in self.calls.items()
            if layout and name in self.channels
        }


class Observer:
    def __init__(self, model: nn.Module, quantiles: int | None) -> None:
        self.interceptor = Interceptor(model)
        self.device, self.dtype = placement(model)
        self.quantiles = quantiles
        self.calls: dict[str, Layout | None] = {}

    @torch.no_grad()
    def observe(self, batch: Tensor) -> Observations:
        usable = batch[batch.flatten(1).isfinite().all(1)]
        seen = Observations(len(usable), len(batch) - len(usable))
        if len(usable):
            inputs = usable.to(self.device, self.dtype)
            self._sum_activations(inputs, seen)
            keys = [hashlib.sha1(image.float().contiguous().numpy().data).digest() for image in usable.cpu()]
            statistics = ImageStatistics(inputs.shape[1]).to(self.device)(inputs).cpu()
            seen.image_shape, seen.calls = tuple(usable.shape[1:]), self.calls
            seen.short_sides = {min(usable.shape[2:])}
            seen.statistics = {key: row.clone() for key, row in zip(keys, statistics, strict=True)}
            seen.sample = dict(zip(keys, usable.cpu(), strict=True))
        return seen

    def _sum_activations(self, inputs: Tensor, seen: Observations) -> None:
        unknown = []

        def visit(name: str, value: Tensor, activation: Activation) -> Tensor:
            result = activation.apply(value)
            if name not in self.calls:
                unknown.append(name)
            elif layout := self.calls[name]:
                planes = layout.planes(result)
                seen.channels[name] = Barycenter(sum_sorted_channels(planes, self.quantiles).cpu(), len(inputs))
                seen.layers[name] = Barycenter(sum_sorted_layer(planes, self.quantiles).cpu(), len(inputs))
            return result

        if not self.calls:
            self._discover(inputs[:1])
        self.interceptor(visit, inputs.clone())
        if unknown:  # this batch took a new branch
            self._discover(inputs)
            self.interceptor(visit, inputs.clone())

    def _discover(self, inputs: Tensor) -> None:
        found = find_calls(self.interceptor, inputs)
        self.calls = self.calls | {name: layout for name, layout in found.items() if name not in self.calls}


def _lowest(items: dict[bytes, Tensor], count: int) -> dict[bytes, Tensor]:
    return {key: items[key] for key in sorted(items)[:count]}
