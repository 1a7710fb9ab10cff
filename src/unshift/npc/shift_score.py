"""The shift score: how far an image's statistics lie from those of the calibration images.

The score and the gate read the image, not the activations. So they cost no pass through the model, and no strength
changes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from unshift.errors import UnshiftError
from unshift.modules import Constants
from unshift.npc.bands import cosine_basis, cosine_matrix

FALSE_ALARMS = 0.05  # the share of clean images above the threshold
MIN_IMAGES_FOR_THRESHOLD = 20

_RIDGE = 0.03
_DIRECTIONS_WEIGHT = 2.0  # of all directions together, against the distance, in a clean image's squared score
_FOLDS = 5
_SAME_SCALE = 1.15  # the ratio of image sides up to which the statistics are comparable

FLOOR = 0.01  # about one grey level of a normalised image

_PATCH = 4
_STRIDE = 3  # not a divisor of JPEG's blocks, so the statistics do not depend on how those are aligned
_SMALL_SIDE = 64  # smaller images have few patches, so all are read
_MOST_CHANNELS = 3


class ImageStatistics(Constants):
    """For each image: its mean colour and, for each frequency band, its energy, sparsity and peak.

    Fine bands are read in grey. Fine colour tells only how a file was stored and resized, so colour is read coarsely.
    """

    grey_basis: Tensor
    colour_basis: Tensor

    def __init__(self, channels: int) -> None:
        colours = min(channels, _MOST_CHANNELS)
        super().__init__(
            grey_basis=cosine_basis(1, _PATCH),
            colour_basis=cosine_basis(colours, _PATCH),
            colours=cosine_matrix(colours),
            cosines=cosine_matrix(_PATCH),
        )

    @property
    def count(self) -> int:
        return self.colour_basis.shape[1] + 3 * (self.grey_basis.shape[0] + self.colour_basis.shape[0])

    def forward(self, images: Tensor, direct: bool = False) -> Tensor:
        """A pass that `is_direct` may use the CPU kernel."""
        pixels, side = images[:, :_MOST_CHANNELS].float(), min(images.shape[2], images.shape[3])
        own: Any = self._buffers
        if direct and side >= _SMALL_SIDE and own["colours"].is_cpu:
            from unshift.kernels.cpu_statistics import measure  # numba is slow to import

            return measure(pixels, own["colours"], own["cosines"], (_STRIDE, _stride(side // 4)), FLOOR)
        coarse = avg_pool2d(pixels, 4 if side >= _SMALL_SIDE else 2 if side >= 2 else 1)
        colour = coarse.mean((2, 3), keepdim=True)
        grey = pixels.mean(1, keepdim=True) - colour.mean(1, keepdim=True)
        fine = _band_statistics(grey, self.grey_basis)
        return torch.cat([colour.flatten(1), *fine, *_band_statistics(coarse - colour, self.colour_basis)], 1)


def _stride(side: int) -> int:
    return 1 if side < _SMALL_SIDE else _STRIDE


def _band_statistics(pixels: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    side = min(pixels.shape[2], pixels.shape[3])
    sizes = conv2d(pixels, basis, None, _stride(side), _PATCH // 2 if side < _PATCH else 0).flatten(2).abs() + FLOOR
    energy = sizes.mean(2).log()
    return energy, sizes.log().mean(2) - energy, sizes.amax(2).log() - energy


@dataclass(frozen=True)
class Detector:
    """A Gaussian fitted to clean images' statistics, and the directions in which known shifts leave it."""

    centre: Tensor  # (statistics,)
    whitening: Tensor  # (statistics, statistics)
    directions: Tensor  # (statistics, shifts); one column of zeros if no shift is known
    threshold: float | None = None


class Deviations(Constants):
    """Images' whitened deviations from the clean statistics, and their shift scores."""

    centre: Tensor
    whitening: Tensor
    directions: Tensor

    def __init__(self, detector: Detector, channels: int) -> None:
        super().__init__(centre=detector.centre, whitening=detector.whitening, directions=detector.directions)
        self.statistics = ImageStatistics(channels)
        self.channels = channels

    def forward(self, images: Tensor, direct: bool = False) -> tuple[Tensor, Tensor]:
        if images.ndim != 4 or images.shape[1] != self.channels:
            raise UnshiftError(f"Expected a batch of {self.channels}-channel images, not shape {tuple(images.shape)}.")
        with torch.autocast(images.device.type, enabled=False):
            deviations = (self.statistics(images, direct) - self.centre) @ self.whitening
            return deviations, _score(deviations, self.directions)


def is_comparable(side: int, calibrated: tuple[int, int]) -> bool:
    """Whether images with this short side can be scored against those whose short sides had this range."""
    least, most = calibrated
    read_alike = (side < _SMALL_SIDE) in (least < _SMALL_SIDE, most < _SMALL_SIDE)
    return read_alike and least / _SAME_SCALE <= side <= most * _SAME_SCALE


def fit_detector(statistics: Tensor, shifted: Sequence[Tensor] = ()) -> Detector:
    """Scaled so that the threshold is 1. To find it, each image is scored by a detector fitted without it.

    `shifted` has the statistics of some images under each known shift.
    """
    detector = _fit(statistics, shifted)
    if len(statistics) < MIN_IMAGES_FOR_THRESHOLD:
        return detector
    folds, scores = torch.arange(len(statistics)) % _FOLDS, []
    for fold in range(_FOLDS):
        others = _fit(statistics[folds != fold], shifted)
        scores.append(_score((statistics[folds == fold] - others.centre) @ others.whitening, others.directions))
    boundary = torch.cat(scores).quantile(1 - FALSE_ALARMS).clamp(min=FLOOR)
    return replace(detector, whitening=detector.whitening / boundary, threshold=1.0)


def _score(deviations: Tensor, directions: Tensor) -> Tensor:
    # A shift that moves few statistics is lost in the distance alone, and shows along its direction.
    return (deviations.square().mean(1) + (deviations @ directions).relu().square().mean(1)).sqrt()


def _fit(statistics: Tensor, shifted: Sequence[Tensor]) -> Detector:
    centre, whitening = _fit_gaussian(statistics)
    if not shifted:
        return Detector(centre, whitening, torch.zeros(len(centre), 1))
    clean, *moved = ((each - centre) @ whitening for each in (statistics, *shifted))
    directions = torch.stack([torch.nn.functional.normalize(each).mean(0) for each in moved], dim=1)
    spread = (clean @ directions).square().mean(0) + 1e-12
    return Detector(centre, whitening, directions * (_DIRECTIONS_WEIGHT * clean.square().mean() / spread).sqrt())


def _fit_gaussian(statistics: Tensor) -> tuple[Tensor, Tensor]:
    images, count = statistics.shape
    centre, spread = statistics.double().mean(0), statistics.double().std(0, correction=0) + FLOOR
    standard = (statistics - centre) / spread
    variances, axes = torch.linalg.eigh(standard.T @ standard / images)
    ridge = _RIDGE * max(1, count / images)  # few images leave most directions unseen
    whitening = (axes / (variances + ridge).sqrt()) @ axes.T / spread[:, None]
    return centre.float(), whitening.float()
