"""The shift score: how far an image's texture statistics lie from those of the calibration images.

It reads the image, not the activations. So it costs no pass through the model, and no strength changes it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from unshift.errors import UnshiftError
from unshift.modules import Constants
from unshift.npc.bands import cosine_basis

FALSE_ALARMS = 0.05  # the share of clean images above the threshold
MIN_IMAGES_FOR_THRESHOLD = 20

_PATCH = 4
_STRIDE = 3  # not a divisor of JPEG's blocks, so the statistics do not depend on how those are aligned
_SMALL_SIDE = 64  # smaller images have few patches, so all are read
_MOST_CHANNELS = 3
_FLOOR = 0.01  # about one grey level of a normalised image
_RIDGE = 0.01
_FOLDS = 5


class Textures(Constants):
    """For each image: its mean colour and, for each frequency band, its energy, sparsity and peak."""

    basis: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(basis=cosine_basis(min(channels, _MOST_CHANNELS), _PATCH))

    @property
    def count(self) -> int:
        return 3 * self.basis.shape[0] + self.basis.shape[1]

    def forward(self, images: Tensor) -> Tensor:
        pixels, side = images[:, :_MOST_CHANNELS].float(), min(images.shape[2], images.shape[3])
        colour = pixels.mean((2, 3), keepdim=True)
        stride, padding = 1 if side < _SMALL_SIDE else _STRIDE, _PATCH // 2 if side < _PATCH else 0
        sizes = conv2d(pixels - colour, self.basis, None, stride, padding).flatten(2).abs() + _FLOOR
        energy = sizes.mean(2).log()
        return torch.cat([colour.flatten(1), energy, sizes.log().mean(2) - energy, sizes.amax(2).log() - energy], 1)


@dataclass(frozen=True)
class Detector:
    """A Gaussian fitted to clean images' textures."""

    centre: Tensor  # (textures,)
    whitening: Tensor  # (textures, textures)
    threshold: float | None = None


class Deviations(Constants):
    """Images' whitened deviations from the clean textures. Their root mean square is the shift score."""

    centre: Tensor
    whitening: Tensor

    def __init__(self, detector: Detector, channels: int) -> None:
        super().__init__(centre=detector.centre, whitening=detector.whitening)
        self.textures = Textures(channels)
        self.channels = channels

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != self.channels:
            raise UnshiftError(f"Expected a batch of {self.channels}-channel images, not shape {tuple(images.shape)}.")
        with torch.autocast(images.device.type, enabled=False):
            return (self.textures(images) - self.centre) @ self.whitening


def score(deviations: Tensor) -> Tensor:
    return deviations.square().mean(1).sqrt()


def fit_detector(textures: Tensor) -> Detector:
    """Scaled so that the threshold is 1. To find it, each image is scored by a detector fitted without it."""
    detector = _fit_gaussian(textures)
    if len(textures) < MIN_IMAGES_FOR_THRESHOLD:
        return detector
    folds, scores = torch.arange(len(textures)) % _FOLDS, []
    for fold in range(_FOLDS):
        others = _fit_gaussian(textures[folds != fold])
        scores.append(score((textures[folds == fold] - others.centre) @ others.whitening))
    boundary = torch.cat(scores).quantile(1 - FALSE_ALARMS).clamp(min=_FLOOR)
    return Detector(detector.centre, detector.whitening / boundary, threshold=1.0)


def _fit_gaussian(textures: Tensor) -> Detector:
    images, count = textures.shape
    centre, spread = textures.double().mean(0), textures.double().std(0, correction=0) + _FLOOR
    standard = (textures - centre) / spread
    variances, axes = torch.linalg.eigh(standard.T @ standard / images)
    ridge = _RIDGE * max(1, count / images)  # few images leave most directions unseen
    whitening = (axes / (variances + ridge).sqrt()) @ axes.T / spread[:, None]
    return Detector(centre.float(), whitening.float())
