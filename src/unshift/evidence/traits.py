"""Properties of an image that have a name, so that a change in them can be put into words."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

TRAITS = ("brightness", "contrast", "black", "white", "saturation", "warmth", "green", "noise", "sharpness", "side")

_LEVEL = 1 / 255


def measure_traits(pixels: Tensor, sides: Tensor) -> Tensor:
    """A column for each of `TRAITS`, from RGB or grey pixels in 0..1 and the short side of each file."""
    red, green, blue = pixels.mean((2, 3)).expand(-1, 3).T
    grey, values = pixels.mean(1, keepdim=True), pixels.flatten(1)
    tail = 1 + values.shape[1] // 100
    fine = _curvature(grey)
    coarse = _curvature(avg_pool2d(grey, 2, ceil_mode=True))
    traits = {
        "brightness": grey.mean((1, 2, 3)),
        "contrast": (grey.std((1, 2, 3), correction=0) + _LEVEL).log(),
        "black": values.kthvalue(tail, 1).values,
        "white": -(-values).kthvalue(tail, 1).values,
        "saturation": ((pixels.amax(1) - pixels.amin(1)).mean((1, 2)) + _LEVEL) / (grey.mean((1, 2, 3)) + 0.1),
        "warmth": red - blue,
        "green": green - (red + blue) / 2,
        "noise": (fine.median(1).values + _LEVEL).log(),  # edges leave the median alone
        "sharpness": (fine.square().mean(1) + _LEVEL**2).log() - (coarse.square().mean(1) + _LEVEL**2).log(),
        "side": sides.log(),
    }
    return torch.stack([traits[name] for name in TRAITS], 1)


def _curvature(grey: Tensor) -> Tensor:
    """The size of the Laplacian at each pixel."""
    around = pad(grey, (1, 1, 1, 1), mode="replicate")
    neighbours = around[..., :-2, 1:-1] + around[..., 2:, 1:-1] + around[..., 1:-1, :-2] + around[..., 1:-1, 2:]
    return (4 * grey - neighbours).abs().flatten(1)
