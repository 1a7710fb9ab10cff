"""Random shifts of the kind that cameras, scanners and editors make, and that no benchmark suite has.

Each takes (height, width, channels) floats in 0..1 and an `amount` in 0..1. Lengths scale with the image.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def colour_cast(image: Floats, amount: float, rng: Generator) -> Floats:
    channels = image.shape[2]
    return image * np.exp(rng.normal(0, 0.5 * amount, channels)) + rng.normal(0, 0.12 * amount, channels)


def gamma(image: Floats, amount: float, rng: Generator) -> Floats:
    return image ** float(np.exp(rng.choice([-1.5, 1.5]) * amount))


def overexposure(image: Floats, amount: float, rng: Generator) -> Floats:
    return image * (1 + 3.5 * amount) - rng.uniform(0, amount)


def low_light(image: Floats, amount: float, rng: Generator) -> Floats:
    dark = image * (1 - 0.9 * amount)
    return dark + rng.normal(0, rng.uniform(0, 0.05) * amount, image.shape)


def uneven_light(image: Floats, amount: float, rng: Generator) -> Floats:
    light = _smooth_noise((*image.shape[:2], 1), int(rng.integers(2, 7)), rng)
    return image * np.exp(amount * (0.9 * light - 0.4))


def posterise(image: Floats, amount: float, rng: Generator) -> Floats:
    levels = round(2 ** (3 - 3 * amount)) + 1
    dither = rng.uniform(-0.5, 0.5, image.shape) * rng.integers(2)
    return np.round(image * levels + dither) / levels


def solarise(image: Floats, amount: float, rng: Generator) -> Floats:
    return np.where(image > 1 - 0.6 * amount, 1 - image, image)


def oversharpen(image: Floats, amount: float, rng: Generator) -> Floats:
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.7, 1 + min(image.shape[:2]) / 100))
    return image + 6 * amount * (image - blurred.reshape(image.shape))


def banding(image: Floats, amount: float, rng: Generator) -> Floats:
    rows, columns = np.indices(image.shape[:2])
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    period = rng.uniform(2.5, 4 + min(image.shape[:2]) / 10)
    wave = np.sin(2 * np.pi * ((rows * np.cos(angle) + columns * np.sin(angle)) / period + rng.random()))
    return image + 0.25 * amount * wave[..., None]


def grain(image: Floats, amount: float, rng: Generator) -> Floats:
    shape = image.shape if rng.integers(2) else (*image.shape[:2], 1)
    return image + 0.2 * amount * _smooth_noise(shape, round(max(shape[:2]) / rng.uniform(1.2, 5)) + 1, rng)


def colour_fringes(image: Floats, amount: float, rng: Generator) -> Floats:
    reach = round(1 + amount * min(image.shape[:2]) / 35)
    planes = [np.roll(plane, rng.integers(-reach, reach + 1, 2), (0, 1)) for plane in image.transpose(2, 0, 1)]
    return np.stack(planes, axis=2)


def ghosting(image: Floats, amount: float, rng: Generator) -> Floats:
    reach = round(1 + min(image.shape[:2]) / 20)
    return image + 0.5 * amount * (np.roll(image, rng.integers(-reach, reach + 1, 2), (0, 1)) - image)


def scratches(image: Floats, amount: float, rng: Generator) -> Floats:
    marked, side = image.copy(), min(image.shape[:2])
    colour = rng.choice([np.zeros(3), np.ones(3), rng.random(3)]).tolist()
    for _ in range(1 + round(amount * side / 5)):
        start = rng.random(2) * image.shape[1::-1]
        end = start + rng.normal(0, side / 4, 2)
        cv2.line(marked, start.astype(int).tolist(), end.astype(int).tolist(), colour, 1 + side // 200)
    return marked


def low_resolution(image: Floats, amount: float, rng: Generator) -> Floats:
    height, width = image.shape[:2]
    factor = 1 + amount * np.sqrt(min(height, width)) / 3
    small = cv2.resize(image, (round(width / factor) + 1, round(height / factor) + 1), interpolation=cv2.INTER_LINEAR)
    return _enlarged(small, image.shape)


def _smooth_noise(shape: tuple[int, ...], cells: int, rng: Generator) -> Floats:
    return _enlarged(rng.standard_normal((cells, cells, shape[2]), dtype=np.float32), shape)


def _enlarged(small: NDArray, shape: tuple[int, ...]) -> Floats:
    return cv2.resize(small, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC).reshape(shape).astype(np.float32)


CAMERA_SHIFTS: dict[str, Callable[[Floats, float, Generator], Floats]] = {
    shift.__name__: shift
    for shift in (
        colour_cast,
        gamma,
        overexposure,
        low_light,
        uneven_light,
        posterise,
        solarise,
        oversharpen,
        banding,
        grain,
        colour_fringes,
        ghosting,
        scratches,
        low_resolution,
    )
}
