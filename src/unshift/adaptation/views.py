"""Random views of a batch that keep each image's class. They work on normalised pixels, on any device."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

from unshift.teacher.neighbours import class_shares

_KEPT_ENOUGH = 0.65  # of the source model's answers, above chance
_LEFT_ALONE = 0.15
_SAMPLE = 256


@dataclass(frozen=True)
class Views:
    """How much of each kind of change to apply, from 0 to 1."""

    zoom: float = 0.0
    turn: float = 0.0  # rotation and shear
    move: float = 0.0
    tone: float = 0.0  # gamma, which thickens or thins strokes, and sharpness
    restyle: float = 0.0  # the share of source images that get a target image's histogram

    def of_target(self, images: Tensor) -> Tensor:
        left_alone = torch.rand(len(images), 1, 1, 1, device=images.device) < _LEFT_ALONE
        return torch.where(left_alone, images, self._warp(self._change_levels(images)))

    def of_source(self, images: Tensor, target: Tensor) -> Tensor:
        """As `of_target`, after some of the images get the histogram of one from `target`."""
        chosen = torch.randperm(len(images), device=images.device)[: round(self.restyle * len(images))]
        if len(chosen):
            partners = target[torch.randint(len(target), (len(chosen),), device=target.device)]
            images = images.index_put((chosen,), _with_histogram(images[chosen], partners))
        return self.of_target(images)

    def _change_levels(self, images: Tensor) -> Tensor:
        if not self.tone:
            return images
        low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
        pixels = (images - low) / (high - low).clamp_min(1e-6)
        softness, gamma = self.tone * _uniform(images, 2)[..., None, None, None]
        pixels = torch.lerp(pixels, _blur(pixels), softness).clamp(1e-6, 1)
        return low + (high - low) * (pixels.log() * (0.8 * gamma).exp()).exp()

    def _warp(self, images: Tensor) -> Tensor:
        size, aspect, angle, shear, across, down = _uniform(images, 6)
        size, aspect = (0.35 * self.zoom * size).exp(), (0.15 * self.zoom * aspect).exp()
        angle, shear = 0.25 * self.turn * angle, 0.3 * self.turn * shear
        top = [size * aspect * angle.cos(), size * (shear - angle.sin()), 0.15 * self.move * across]
        bottom = [size * angle.sin(), size / aspect * angle.cos(), 0.15 * self.move * down]
        grid = affine_grid(torch.stack(top + bottom, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        edges = torch.cat([images[..., 0], images[..., -1], images[..., 0, :], images[..., -1, :]], 2)
        background = edges.sort().values[..., edges.shape[2] // 2, None, None]
        return background + grid_sample(images - background, grid, align_corners=False)


def safe_views(classify: Callable[[Tensor], Tensor], source: Tensor, labels: Tensor) -> Views:
    """The strongest views that leave most of the source model's answers as they were.

    Where the class is a direction, a place or a colour, the change that would destroy it is weakened or left out.
    """
    chance = class_shares(labels, 1).square().sum()
    strengths = {}
    for kind in asdict(Views()):
        for strength in (1.0,) if kind == "restyle" else (1.0, 0.5, 0.25):
            changed = replace(Views(), **{kind: strength}).of_source(source, source)
            if (classify(changed) == labels).float().mean() >= chance + _KEPT_ENOUGH * (1 - chance):
                strengths[kind] = strength / 2 if kind == "restyle" else strength
                break
    return Views(**strengths)


def inverted_to_match(target: Tensor, source: Tensor) -> Tensor:
    """The source, made light on dark or dark on light if the whole target is, and much of the source is not."""
    alike = _like(source, target)
    if _like(_spread(target), target).float().mean() < 0.9 or alike.float().mean() > 0.7:
        return source
    return torch.where(alike[:, None, None, None], source, source.min() + source.max() - source)


def _like(images: Tensor, target: Tensor) -> Tensor:
    """Whether each image is bright where the average target image is."""
    average = _spread(target).mean(0)
    return images.flatten(1) @ (average - average.mean((1, 2), keepdim=True)).flatten() >= 0


def _with_histogram(images: Tensor, partners: Tensor) -> Tensor:
    """Each channel's values replaced, rank for rank, by its partner's."""
    near = _blur(images)
    # Ties go to the pixels nearest to something bright, so a flat background gives way to thicker strokes.
    order = (images + 0.1 * near + 0.01 * _blur(_blur(near))).flatten(2).argsort(stable=True)
    values = partners.flatten(2).sort().values
    return torch.empty_like(values).scatter_(2, order, values).view(images.shape)


def _spread(images: Tensor) -> Tensor:
    return images[:: max(1, len(images) // _SAMPLE)]


def _blur(images: Tensor) -> Tensor:
    return avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)


def _uniform(images: Tensor, count: int) -> Tensor:
    """`count` numbers in -1..1 for each image."""
    return 2 * torch.rand(count, len(images), device=images.device) - 1


@dataclass(frozen=True)
class PhotoViews:
    """Random crops, mirror images and changes of colour, of pixels in 0..1."""

    size: tuple[int, int]  # of a view. A crop that is not enlarged again costs less, and keeps objects at their size.
    crop: float = 0.0
    flip: float = 0.0
    colour: float = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        size, aspect, angle, across, down, mirror = _uniform(images, 6)
        size, aspect, angle = (
            1 - 0.22 * self.crop * (1 + size),
            (0.15 * self.crop * aspect).exp(),
            0.2 * self.crop * angle,
        )
        mirror, room = torch.where(mirror < self.flip - 1, -1, 1), 1 + 0.05 * self.crop - size
        top = [mirror * size * aspect * angle.cos(), -size * angle.sin(), room * across]
        bottom = [mirror * size * angle.sin(), size / aspect * angle.cos(), room * down]
        shape = [*images.shape[:2], *self.size]
        grid = affine_grid(torch.stack(top + bottom, 1).view(-1, 2, 3), shape, align_corners=False)
        images = grid_sample(images, grid, padding_mode="reflection", align_corners=False)

        saturation, contrast, brightness = self.colour * _uniform(images, 3)[..., None, None, None]
        images = torch.lerp(images, images.mean(1, keepdim=True), 0.6 * saturation)
        images = torch.lerp(images, images.mean((1, 2, 3), keepdim=True), 0.3 * contrast)
        return (images * (1 + 0.3 * brightness)).clamp(0, 1)


def safe_photo_views(accuracy: Callable[[PhotoViews], float], size: tuple[int, int], chance: float) -> PhotoViews:
    """As `safe_views`: each change is weakened or left out if it costs much `accuracy`."""
    unchanged = accuracy(PhotoViews(size)) - chance

    def keeps(share: float, **change: float) -> bool:
        return accuracy(PhotoViews(size, **change)) - chance >= share * unchanged

    # A mirror image may swap two classes of many, such as left and right, so it may cost next to nothing.
    return PhotoViews(
        size,
        crop=next((strength for strength in (1.0, 0.4) if keeps(_KEPT_ENOUGH, crop=strength)), 0.0),
        flip=float(keeps(0.88, flip=2)),
        colour=next((strength for strength in (1.0, 0.4) if keeps(0.8, colour=strength)), 0.0),
    )
