"""Random views for the student, of pixels in 0..1."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from unshift.training.draws import uniform


@dataclass(frozen=True)
class Views:
    """Crops, mirror images and changes of colour, each at a strength from 0 to 1."""

    size: tuple[int, int]  # of a view. A crop that is not enlarged again costs less, and keeps objects at their size.
    crop: float = 0.0
    flip: float = 0.0
    colour: float = 0.0
    zoom: float = 1.0  # the other site's objects are so many times as large. Views lie anywhere on the way there.

    def __call__(self, images: Tensor) -> Tensor:
        size, aspect, angle, across, down, mirror, way = uniform(images, 7)
        size = (1 - 0.22 * self.crop * (1 + size)) / self.zoom ** ((1 + way) / 2)
        aspect, angle = (0.15 * self.crop * aspect).exp(), 0.2 * self.crop * angle
        mirror, room = torch.where(mirror < self.flip - 1, -1, 1), (1 - size).abs() + 0.05 * self.crop
        top = [mirror * size * aspect * angle.cos(), -size * angle.sin(), room * across]
        bottom = [mirror * size * angle.sin(), size / aspect * angle.cos(), room * down]
        images = warp(images, torch.stack(top + bottom, 1).view(-1, 2, 3), self.size)

        saturation, contrast, brightness = self.colour * uniform(images, 3)[..., None, None, None]
        images = torch.lerp(images, images.mean(1, keepdim=True), 0.6 * saturation)
        images = torch.lerp(images, images.mean((1, 2, 3), keepdim=True), 0.3 * contrast)
        return (images * (1 + 0.3 * brightness)).clamp(0, 1)


def safe_views(accuracy: Callable[[Views], float], size: tuple[int, int], chance: float) -> Views:
    """Where the class is a direction, a place or a colour, the change that costs `accuracy` is weakened or left out."""
    unchanged = accuracy(Views(size)) - chance

    def keeps(share: float, **change: float) -> bool:
        return accuracy(Views(size, **change)) - chance >= share * unchanged

    # A mirror image may swap two classes of many, such as left and right, so it may cost next to nothing.
    return Views(
        size,
        crop=next((strength for strength in (1.0, 0.4) if keeps(0.65, crop=strength)), 0.0),
        flip=float(keeps(0.88, flip=2)),
        colour=next((strength for strength in (1.0, 0.4) if keeps(0.8, colour=strength)), 0.0),
    )


def warp(images: Tensor, matrices: Tensor, size: tuple[int, ...]) -> Tensor:
    grid = affine_grid(matrices, [*images.shape[:2], *size], align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)
