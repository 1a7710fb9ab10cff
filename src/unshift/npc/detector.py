"""The shift score: how far an image's textures lie from those of the calibration images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unshift.errors import UnshiftError
from unshift.modules import Constants
from unshift.npc.textures import FLOOR, Textures

FALSE_ALARMS = 0.05  # the share of clean images above the threshold
MIN_IMAGES_FOR_THRESHOLD = 20

_RIDGE = 0.03
_DIRECTIONS_WEIGHT = 2.0  # of all directions together, against the distance, in a clean image's squared score
_FOLDS = 5


@dataclass(frozen=True)
class Detector:
    """A Gaussian fitted to clean images' textures, and the directions in which known shifts leave it."""

    centre: Tensor  # (textures,)
    whitening: Tensor  # (textures, textures)
    directions: Tensor  # (textures, shifts); one column of zeros if no shift is known
    threshold: float | None = None


class Deviations(Constants):
    """Images' whitened deviations from the clean textures, and their shift scores."""

    centre: Tensor
    whitening: Tensor
    directions: Tensor

    def __init__(self, detector: Detector, channels: int) -> None:
        super().__init__(centre=detector.centre, whitening=detector.whitening, directions=detector.directions)
        self.textures = Textures(channels)
        self.channels = channels

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if images.ndim != 4 or images.shape[1] != self.channels:
            raise UnshiftError(f"Expected a batch of {self.channels}-channel images, not shape {tuple(images.shape)}.")
        with torch.autocast(images.device.type, enabled=False):
            deviations = (self.textures(images) - self.centre) @ self.whitening
            return deviations, _score(deviations, self.directions)


def fit_detector(textures: Tensor, shifted: Sequence[Tensor] = ()) -> Detector:
    """Scaled so that the threshold is 1. To find it, each image is scored by a detector fitted without it.

    `shifted` has the textures of some images under each known shift.
    """
    detector = _fit(textures, shifted)
    if len(textures) < MIN_IMAGES_FOR_THRESHOLD:
        return detector
    folds, scores = torch.arange(len(textures)) % _FOLDS, []
    for fold in range(_FOLDS):
        others = _fit(textures[folds != fold], shifted)
        scores.append(_score((textures[folds == fold] - others.centre) @ others.whitening, others.directions))
    boundary = torch.cat(scores).quantile(1 - FALSE_ALARMS).clamp(min=FLOOR)
    return replace(detector, whitening=detector.whitening / boundary, threshold=1.0)


def _score(deviations: Tensor, directions: Tensor) -> Tensor:
    # A shift that moves few statistics is lost in the distance alone, and shows along its direction.
    return (deviations.square().mean(1) + (deviations @ directions).relu().square().mean(1)).sqrt()


def _fit(textures: Tensor, shifted: Sequence[Tensor]) -> Detector:
    centre, whitening = _fit_gaussian(textures)
    if not shifted:
        return Detector(centre, whitening, torch.zeros(len(centre), 1))
    clean, *moved = ((each - centre) @ whitening for each in (textures, *shifted))
    directions = torch.stack([torch.nn.functional.normalize(each).mean(0) for each in moved], dim=1)
    spread = (clean @ directions).square().mean(0) + 1e-12
    return Detector(centre, whitening, directions * (_DIRECTIONS_WEIGHT * clean.square().mean() / spread).sqrt())


def _fit_gaussian(textures: Tensor) -> tuple[Tensor, Tensor]:
    images, count = textures.shape
    centre, spread = textures.double().mean(0), textures.double().std(0, correction=0) + FLOOR
    standard = (textures - centre) / spread
    variances, axes = torch.linalg.eigh(standard.T @ standard / images)
    ridge = _RIDGE * max(1, count / images)  # few images leave most directions unseen
    whitening = (axes / (variances + ridge).sqrt()) @ axes.T / spread[:, None]
    return centre.float(), whitening.float()
