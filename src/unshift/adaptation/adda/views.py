"""Random views of a batch that keep each image's class. They work on normalised pixels, on any device."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

from unshift.evidence.graph import class_shares
from unshift.training.draws import uniform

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
        softness, gamma = self.tone * uniform(images, 2)[..., None, None, None]
        pixels = torch.lerp(pixels, _blur(pixels), softness).clamp(1e-6, 1)
        return low + (high - low) * (pixels.log() * (0.8 * gamma).exp()).exp()

    def _warp(self, images: Tensor) -> Tensor:
        size, aspect, angle, shear, across, down = uniform(images, 6)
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
