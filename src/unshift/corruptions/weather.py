"""Snow, frost, fog and spatter."""

import cv2
import numpy as np
from numpy.random import Generator

from unshift.corruptions.pictures import Picture, Plane, gaussian_plane, grey, paint, smooth, to_pixels, trail, zoom
from unshift.corruptions.textures import ice, plasma

_WATER = (175, 238, 238)
_ICE = (222, 241, 255)
_EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], dtype=np.float32)


def snow(
    x: Picture,
    rng: Generator,
    mean: float,
    sd: float,
    flake_size: float,
    threshold: float,
    radius: int,
    sigma: float,
    image_weight: float,
) -> Picture:
    flakes = zoom(gaussian_plane(x, rng, mean, sd), flake_size)
    flakes = np.where(flakes < threshold, 0, np.minimum(flakes, 1))
    streaks = trail(flakes, radius, sigma, degrees=rng.uniform(-135, -45))
    whitened = image_weight * x + (1 - image_weight) * np.maximum(x, 1.5 * grey(x) + 0.5)
    return whitened + (streaks + streaks[::-1, ::-1])[..., None]


def frost(
    x: Picture, rng: Generator, image_weight: float, ice_weight: float, crystal_size: float, grain_sd: float
) -> Picture:
    """The published generator blends in photographs of unknown origin. This one draws its own ice."""
    return image_weight * x + ice_weight * paint(_ICE, x) * ice(x, rng, crystal_size, grain_sd)[..., None]


def fog(x: Picture, rng: Generator, strength: float, decay: float, side: int) -> Picture:
    height, width = x.shape[:2]
    cloud = plasma(side, decay, rng)
    if (stretch := max(height, width) / side) > 1:
        cloud = cv2.resize(cloud[: round(height / stretch) or 1, : round(width / stretch) or 1], (width, height))
    brightest = x.max()
    return (x + strength * cloud[:height, :width, None]) * (brightest / (brightest + strength))


def water(
    x: Picture, rng: Generator, mean: float, sd: float, sigma: float, threshold: float, intensity: float
) -> Picture:
    """Spatter at severities 1 to 3: translucent drops, lit from one side."""
    depth = smooth(gaussian_plane(x, rng, mean, sd), sigma)
    depth[depth < threshold] = 0
    shine = depth * _relief(depth)
    if not shine.any():
        return x
    return x + (intensity / shine.max() * shine)[..., None] * paint(_WATER, x)


def mud(
    x: Picture,
    rng: Generator,
    mean: float,
    sd: float,
    sigma: float,
    threshold: float,
    edge_sigma: float,
    colour: tuple[int, int, int] = (63, 42, 20),
) -> Picture:
    """Spatter at severities 4 and 5: opaque blots."""
    blots = smooth(gaussian_plane(x, rng, mean, sd), sigma) > threshold
    cover = smooth(blots.astype(np.float32), edge_sigma)[..., None]
    cover[cover < 0.8] = 0
    return x + cover * (paint(colour, x) - x)


def _relief(depth: Plane) -> Plane:
    """The distance to the nearest drop's edge, embossed."""
    edges = cv2.Canny(to_pixels(depth), 50, 150)
    distance = np.minimum(cv2.distanceTransform(cv2.bitwise_not(edges), cv2.DIST_L2, 5), 20)
    levels = cv2.equalizeHist(cv2.blur(distance, (3, 3)).astype(np.uint8))
    return cv2.blur(cv2.filter2D(levels, -1, _EMBOSS), (3, 3)).astype(np.float32)
