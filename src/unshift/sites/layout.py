"""Which axes of an activation hold the images and the channels."""

from typing import NamedTuple

from torch import Tensor


class Layout(NamedTuple):
    batch_axis: int
    channel_axis: int

    def planes(self, activations: Tensor) -> Tensor:
        """The activations as (images, channels, positions): a view wherever the memory allows one."""
        if self == (0, 1):
            return activations.flatten(2)
        return activations.movedim(tuple(self), (0, 1)).flatten(2)

    def restore(self, planes: Tensor, like: Tensor) -> Tensor:
        """The inverse of `planes`."""
        if self == (0, 1):
            return planes.view(like.shape)
        return planes.view(like.movedim(tuple(self), (0, 1)).shape).movedim((0, 1), tuple(self))


MAPS = Layout(0, 1)  # a convolution's
