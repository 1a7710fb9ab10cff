"""What the shift score and the gate know of an image.

They read the image, not the activations. So they cost no pass through the model, and no strength changes them.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from unshift.modules import Constants
from unshift.npc.bands import cosine_basis

FLOOR = 0.01  # about one grey level of a normalised image

_PATCH = 4
_STRIDE = 3  # not a divisor of JPEG's blocks, so the statistics do not depend on how those are aligned
_SMALL_SIDE = 64  # smaller images have few patches, so all are read
_MOST_CHANNELS = 3


class Textures(Constants):
    """For each image: its mean colour and, for each frequency band, its energy, sparsity and peak.

    Fine bands are read in grey. Fine colour tells only how a file was stored and resized, so colour is read coarsely.
    """

    grey_basis: Tensor
    colour_basis: Tensor

    def __init__(self, channels: int) -> None:
        colours = min(channels, _MOST_CHANNELS)
        super().__init__(grey_basis=cosine_basis(1, _PATCH), colour_basis=cosine_basis(colours, _PATCH))

    @property
    def count(self) -> int:
        return self.colour_basis.shape[1] + 3 * (self.grey_basis.shape[0] + self.colour_basis.shape[0])

    def forward(self, images: Tensor) -> Tensor:
        pixels, side = images[:, :_MOST_CHANNELS].float(), min(images.shape[2], images.shape[3])
        coarse = avg_pool2d(pixels, 4 if side >= _SMALL_SIDE else 2 if side >= 2 else 1)
        colour = coarse.mean((2, 3), keepdim=True)
        grey = pixels.mean(1, keepdim=True) - colour.mean(1, keepdim=True)
        fine = _band_statistics(grey, self.grey_basis)
        return torch.cat([colour.flatten(1), *fine, *_band_statistics(coarse - colour, self.colour_basis)], 1)


def _band_statistics(pixels: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    side = min(pixels.shape[2], pixels.shape[3])
    stride, padding = 1 if side < _SMALL_SIDE else _STRIDE, _PATCH // 2 if side < _PATCH else 0
    sizes = conv2d(pixels, basis, None, stride, padding).flatten(2).abs() + FLOOR
    energy = sizes.mean(2).log()
    return energy, sizes.log().mean(2) - energy, sizes.amax(2).log() - energy
