"""What differs between two sites, so that views of the source can follow it: colour, texture, polarity and scale."""

import math
from functools import cache, partial

import torch
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq

from unshift.adaptation.views import warp
from unshift.evidence.domain import Domain
from unshift.evidence.graph import class_shares, directions, group_means
from unshift.evidence.rules import RULES
from unshift.models.network import Network, encode
from unshift.training.draws import uniform

_BANDS = 12  # of frequency, each half an octave wide
_ZOOMS = (1.0, 1.5, 2.25, 1 / 1.5, 1 / 2.25)
_COMPARED = 48


class Restyling:
    """Gives images another site's look: its texture, its polarity, and its colours (RandStainNA, Shen et al. 2022)."""

    def __init__(self, own: Tensor, other: Tensor, grey: float = 0.0) -> None:
        self.grey, self.own, self.other = grey, _colours(own).mean(1, keepdim=True), _colours(other)
        had, wanted = _spectrum(own), _spectrum(other)
        # Detail that the other site lacks is filtered out. What only it has is added as noise, which has no class.
        self.gain, self.noise = (wanted / had).clamp(max=1).sqrt(), (wanted - had).clamp_min(0).sqrt()
        had, wanted = (class_shares(_light_on_dark(each), 2) for each in (own, other))
        self.surplus = (1 - wanted / had.clamp_min(1e-6)).clamp_min(0)  # of the images of each polarity

    def __call__(self, images: Tensor) -> Tensor:
        texture, grey, gamma, invert, personal = uniform(images, 5)[..., None, None, None]
        invert = invert.abs() < self.surplus[_light_on_dark(images)].view_as(invert)
        # The colours are either those of one image there, or its own, moved as the whole site's are.
        partners = self.other[:, torch.randint(self.other.shape[1], (len(images),), device=images.device)]
        moved = _colours(images) + self.other.mean(1, keepdim=True) - self.own
        means, deviations = torch.where((personal > 0) | invert, partners, moved)

        images = torch.where(invert, 1 - images, images).clamp_min(1e-4) ** (0.5 * gamma).exp()
        images, texture = (
            torch.where(grey.abs() < self.grey, images.mean(1, keepdim=True), images),
            texture.clamp_min(0),
        )
        noise = rfft2(torch.randn_like(images[:, :1]), norm="ortho") * self.noise * texture
        spectrum = rfft2(_standard(images), norm="ortho") * self.gain**texture + noise
        return (_standard(irfft2(spectrum, images.shape[2:], norm="ortho")) * deviations.exp() + means).clamp(0, 1)


def relative_size(network: Network, source: Domain, target: Domain) -> float:
    """How many times as large the target's objects are: the zoom at which the two sites' features match best.

    Only the site with the smaller objects is enlarged, as shrinking would leave a border that neither has.
    """
    samples = [(domain, torch.randperm(len(domain))[:_COMPARED]) for domain in (source, target)]

    @cache
    def features(site: int, zoom: float) -> Tensor:
        domain, rows = samples[site]
        return directions(encode(network, domain.inputs(rows, change=partial(_zoomed, zoom=zoom)), domain.bfloat16)[0])

    def match(zoom: float) -> float:
        similarity = features(0, max(1.0, zoom)) @ features(1, max(1.0, 1 / zoom)).T
        return (similarity.amax(0).mean() + similarity.amax(1).mean()).item()

    return max(_ZOOMS, key=lambda zoom: match(zoom) + RULES.zoom_margin * (zoom == 1))


def _zoomed(images: Tensor, zoom: float) -> Tensor:
    return warp(images, (torch.eye(2, 3, device=images.device) / zoom).expand(len(images), 2, 3), images.shape[2:])


def _colours(images: Tensor) -> Tensor:
    """Each channel's mean, and the log of its deviation."""
    means = images.mean((2, 3), keepdim=True)
    return torch.stack([means, _deviations(images - means).log()])


def _standard(images: Tensor) -> Tensor:
    centred = images - images.mean((2, 3), keepdim=True)
    return centred.div_(_deviations(centred))


def _deviations(centred: Tensor) -> Tensor:
    """`std` takes many times as long on a CPU."""
    return centred.square().mean((2, 3), keepdim=True).sqrt() + 1e-3


def _light_on_dark(images: Tensor) -> Tensor:
    """1 where the pixels that stand out are bright, and 0 where they are dark."""
    return (_standard(images).pow(3).mean((1, 2, 3)) > 0).long()


def _spectrum(images: Tensor) -> Tensor:
    """The images' mean power at each frequency, the same in all directions."""
    height, width = images.shape[2:]
    radii = torch.hypot(fftfreq(height)[:, None], rfftfreq(width)).to(images.device)
    bands = (-2 * (radii / math.sqrt(0.5)).log2()).clamp(0, _BANDS).long().unique(return_inverse=True)[1]
    power = rfft2(_standard(images), norm="ortho").abs().square().mean((0, 1))
    return group_means(power.flatten(), bands.flatten())[bands] + 1e-8
