"""Ten faults of cameras and pipelines. They are a test: nothing in the package may make or practise on them.

Each takes (height, width, 3) sRGB floats in 0..1 and an `amount` in 0..1. Lengths suit images of about 224 pixels.
"""

import cv2
import numpy as np

from unshift.corruptions import image_rng
from unshift.corruptions.pictures import grey, smooth, to_picture

AMOUNTS = (0.5, 0.75, 1.0)
# What sodium, tungsten, fluorescent, blue and horticultural lamps leave of red, green and blue light.
LAMPS = np.array([[1, 0.35, 0.02], [1, 0.45, 0.1], [0.3, 1, 0.2], [0.06, 0.25, 1], [1, 0.08, 0.7]])


def coloured_lamp(image, amount, rng):
    """The only light is a coloured one, off to one side."""
    colour = LAMPS[rng.integers(len(LAMPS))] ** (2 * amount)
    return _encoded(_linear(image) * colour * 1.6 / (1 + 3 * _distance(image, rng.random(2)) ** 2))


def dirty_lens(image, amount, rng):
    """Smudges blur and veil what is behind them, and specks of dust cast soft shadows."""
    smudges = sum(_spot(image, rng.random(2), rng.uniform(0.12, 0.3)) for _ in range(8)).clip(0, 1) * amount
    smeared = 0.65 * smooth(image, 4) + 0.35 * np.array([0.6, 0.55, 0.45])
    dust = sum(_spot(image, rng.random(2), rng.uniform(0.015, 0.04)) for _ in range(25)).clip(0, 1)
    return (image + smudges * (smeared - image)) * (1 - 0.7 * amount * dust)


def column_noise(image, amount, rng):
    """Each column of the sensor has its own gain and offset, and a few are dead."""
    gain, offset = rng.normal(0, amount, (2, image.shape[1], 1))
    return (image * (1 + 0.07 * gain) + 0.03 * offset) * (rng.random(gain.shape) > 0.01 * amount)


def interlacing(image, amount, rng):
    """The camera moved between the two fields of a frame."""
    combed = image.copy()
    combed[1::2] = np.roll(image[1::2], round(3 * amount) * rng.choice([-1, 1]), axis=1)
    return combed


def light_leak(image, amount, rng):
    """Warm light gets in at one edge of the housing."""
    edge = rng.permutation([rng.integers(2), rng.random()])
    leak = 1.6 * amount * _spot(image, edge, rng.uniform(0.5, 0.9)) * [1, rng.uniform(0.2, 0.7), rng.uniform(0, 0.3)]
    return 1 - (1 - image) * (1 - leak.clip(0, 1))


def glare(image, amount, rng):
    """A bright source in the frame, with its veil, rays and ghosts."""
    source = rng.uniform(0.1, 0.9, 2)
    down, across = _offsets(image, source)
    rays = np.cos(rng.integers(3, 7) * np.arctan2(down, across) + rng.uniform(0, np.pi)) ** 8
    light = (1 + 0.6 * rays) / (1 + (_distance(image, source) / 0.13) ** 2) + 0.05
    for along in rng.uniform(0.5, 2, 3):
        disc = _distance(image, source + along * (0.5 - source)) < rng.uniform(0.04, 0.12)
        light = light + 0.12 * disc * rng.random(3)
    return _encoded(_linear(image) + 1.8 * amount * light * [1, 0.95, 0.8])


def rolling_shutter_bands(image, amount, rng):
    """A lamp flickers while the rows are read one after another."""
    phase = np.linspace(0, rng.uniform(3, 10), len(image)) + rng.random()
    dark = 1 / (1 + np.exp(-4 * np.sin(2 * np.pi * phase)))
    return _encoded(_linear(image) * (1 - 0.92 * amount**0.5 * dark[:, None, None]))


def no_infrared_filter(image, amount, rng):
    """Infrared reaches every channel, and red most. Foliage reflects much of it, and it is out of focus."""
    light = _linear(image)
    foliage = (light[..., 1:2] - light[..., 2:]).clip(0)
    infrared = smooth(0.08 + grey(light) + 2.5 * foliage, 2)
    return _encoded((light + 2 * amount * infrared * [1, 0.35, rng.uniform(0.6, 0.9)]) / (1 + amount))


def moire(image, amount, rng):
    """A photo of a screen: its grid of coloured dots beats against the sensor's, in curved fringes."""
    down, across = _offsets(image, rng.uniform(-1, 2, 2))
    cycles = rng.uniform(4, 12) * (down**2 + rng.uniform(-1, 1) * across**2) + rng.uniform(-15, 15) * across
    return image * (1 + 0.3 * amount * np.cos(2 * np.pi * (cycles + np.array([0, 0.2, 0.4]))))


def waxy_denoising(image, amount, rng):
    """A phone's noise reduction wipes out texture, keeps edges, and lets colour bleed."""
    flat = cv2.bilateralFilter(image, 9, 0.45 * amount, 4)
    return grey(flat) + smooth(flat - grey(flat), 5 * amount)


HALVES = {
    "develop": (coloured_lamp, dirty_lens, column_noise, interlacing, light_leak),
    "report": (glare, rolling_shutter_bands, no_infrared_filter, moire, waxy_denoising),
}


def with_fault(pixels, fault, key):
    """A u8 image under the fault. Its `key` fixes the amount and the randomness."""
    rng = image_rng(0, fault.__name__, None, key)
    return (255 * fault(to_picture(pixels), rng.choice(AMOUNTS), rng).clip(0, 1)).round().astype(np.uint8)


def _linear(image):
    return image**2.2


def _encoded(light):
    return light.clip(0, 1) ** (1 / 2.2)


def _offsets(image, centre):
    """Down and across from `centre`, in shares of the image's sides."""
    rows, columns = np.indices(image.shape[:2], dtype=np.float32)[..., None]
    return rows / image.shape[0] - float(centre[0]), columns / image.shape[1] - float(centre[1])


def _distance(image, centre):
    return np.hypot(*_offsets(image, centre))


def _spot(image, centre, radius):
    return np.exp(-((_distance(image, centre) / radius) ** 2))
