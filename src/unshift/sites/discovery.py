"""Which activation calls a model makes, and how their values are laid out."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from unshift.sites.activations import Activation
from unshift.sites.interception import Interceptor
from unshift.sites.layout import Layout

_CHANNEL_AXIS = {
    functional.conv1d: 1,
    functional.conv2d: 1,
    functional.conv3d: 1,
    functional.conv_transpose2d: 1,
    functional.linear: -1,
}


class _Seen(NamedTuple):
    shape: torch.Size
    channel_axis: int


def find_calls(interceptor: Interceptor, batch: Tensor) -> dict[str, Layout | None]:
    """Every activation call that `batch` reaches, in order. The layout is None where the call is not a site.

    A site has an axis of images, an axis of channels, and more than one position.
    """
    once, twice = _trace(interceptor, batch), _trace(interceptor, torch.cat([batch, batch]))
    return {name: _layout(seen, twice.get(name, seen).shape, len(batch)) for name, seen in once.items()}


def _layout(seen: _Seen, doubled: torch.Size, images: int) -> Layout | None:
    grown = [axis for axis, (size, then) in enumerate(zip(seen.shape, doubled, strict=False)) if size != then]
    if len(seen.shape) < 3 or len(grown) != 1 or seen.shape[grown[0]] != images or grown[0] == seen.channel_axis:
        return None
    positions = seen.shape.numel() // (images * seen.shape[seen.channel_axis])
    return Layout(grown[0], seen.channel_axis) if positions > 1 else None


def _trace(interceptor: Interceptor, batch: Tensor) -> dict[str, _Seen]:
    calls: dict[str, _Seen] = {}
    latest = _LatestLayer()

    def record(name: str, value: Tensor, activation: Activation) -> Tensor:
        result = activation.apply(value)
        # A gated unit, such as GEGLU, changes the shape: there is no one distribution to correct.
        shape = value.shape if result.shape == value.shape else torch.Size()
        calls[name] = _Seen(shape, latest.channel_axis(shape))
        return result

    with torch.no_grad(), latest:
        interceptor(record, batch.clone())
    return calls


class _LatestLayer(TorchFunctionMode):
    """Remembers the latest convolution or linear layer, which made the channels."""

    axis = 1
    channels = 0

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _CHANNEL_AXIS:
            self.axis = _CHANNEL_AXIS[func]
            self.channels = result.shape[self.axis]
        return result

    def channel_axis(self, shape: torch.Size) -> int:
        if len(shape) < 3:
            return 0
        permuted = shape[self.axis] != self.channels and shape[-self.axis] == self.channels
        return (-self.axis if permuted else self.axis) % len(shape)
