"""The input as a site: the same correction, applied to the sizes of the image's frequency bands.

Clean photos have sparse bands with typical energies. Moving toward them shrinks noise and restores detail.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad, pixel_shuffle, pixel_unshuffle

from unshift import kernels
from unshift.kernels import Correction, Relu
from unshift.modules import Constants

INPUT = "input"  # the site's name; an activation's always has a colon


@dataclass(frozen=True)
class Bands:
    targets: Tensor  # (bands, quantiles) of the sizes
    pedestal: Tensor  # (bands,), added to the flat bands so that they are never negative
    floor: Tensor  # (bands,), added to each size so that a coefficient near zero is scaled, and not flipped


class BandTransform(Constants):
    """The cosine transform of half-overlapping patches.

    With a hop's pixels as channels, each way is a transform of the colours and a 2x2 convolution for each colour.
    """

    colours: Tensor
    cosines: Tensor
    mixing: Tensor
    analysis: Tensor
    synthesis: Tensor
    pedestal: Tensor
    floor: Tensor

    def __init__(self, channels: int, pedestal: Tensor, floor: Tensor) -> None:
        hop = math.isqrt(len(pedestal) // channels) // 2
        analysis = pixel_unshuffle(cosine_basis(1, 2 * hop), hop)
        synthesis = analysis.transpose(0, 1).flip(2, 3) / 4  # four patches cover each pixel
        super().__init__(
            colours=cosine_matrix(channels),
            cosines=cosine_matrix(2 * hop),
            mixing=torch.kron(cosine_matrix(channels), torch.eye(hop**2)).view(-1, channels, hop, hop),
            analysis=analysis.repeat(channels, 1, 1, 1),
            synthesis=synthesis.repeat(channels, 1, 1, 1),
            pedestal=pedestal,
            floor=floor[:, None, None],
        )
        self.hop, self.channels = hop, channels

    def coefficients(self, images: Tensor) -> Tensor:
        hop, (height, width) = self.hop, images.shape[2:]
        padded = pad(images.float(), (hop, hop + -width % hop, hop, hop + -height % hop), mode="replicate")
        # In any other order, a CPU convolution copies its input and its output.
        blocks = conv2d(padded, self.mixing, stride=hop).contiguous(memory_format=torch.channels_last)
        return conv2d(blocks, self.analysis, self.pedestal, groups=self.channels)

    def sizes(self, coefficients: Tensor) -> Tensor:
        return coefficients.abs().add_(self.floor)

    def forward(self, images: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
        """The images after `move` has made new (images, bands, rows, columns) sizes from theirs."""
        with torch.autocast(images.device.type, enabled=False):
            coefficients = self.coefficients(images)
            sizes = self.sizes(coefficients)
            moved = move(sizes)
            # In place where it can be: each of these tensors is four times the size of the images.
            growth = moved / sizes if moved.requires_grad else moved.div_(sizes)
            blocks = conv2d(growth.sub_(1).mul_(coefficients), self.synthesis, groups=self.channels)
            pixels = pixel_shuffle(conv2d(blocks.contiguous(), self.mixing.flatten(1).T[..., None, None]), self.hop)
        return images + pixels[:, :, : images.shape[2], : images.shape[3]].to(images.dtype)

    def correct_directly(self, images: Tensor, correction: Correction) -> Tensor | None:
        """`forward` in the CPU kernels, for a pass that `is_direct`; None for images that they do not take."""
        from unshift.kernels import cpu_bands  # numba is slow to import

        own: Any = self._buffers
        basis = cpu_bands.Basis(own["colours"], own["cosines"], own["pedestal"], own["floor"])
        if not cpu_bands.takes(images, basis):
            return None
        dense = images.contiguous()
        coefficients, sizes = cpu_bands.analyse(dense, basis)
        moved = kernels.correct(sizes, correction, Relu.AFTER, overwrite=True)
        result = cpu_bands.synthesise(dense, coefficients, moved.contiguous(), basis)
        return result if dense is images else torch.empty_like(images).copy_(result)


def cosine_basis(channels: int, side: int) -> Tensor:
    """Orthonormal filters, as (channels * side * side, channels, side, side). Every side**2-th one is flat."""
    return torch.kron(cosine_matrix(channels), torch.kron(cosine_matrix(side), cosine_matrix(side))).view(
        -1, channels, side, side
    )


def cosine_matrix(count: int) -> Tensor:
    steps = torch.arange(count, dtype=torch.float64)
    waves = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / count)
    return (waves / waves.norm(dim=1, keepdim=True)).float()
