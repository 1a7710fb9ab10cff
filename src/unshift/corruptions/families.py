"""Random families of shift, after PRIME (Modas et al., 2022). Each draw is another shift, so none is learned by heart.

Each takes (height, width, channels) floats in 0..1 and an `amount` in 0..1.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq

from unshift.corruptions.camera import Floats

_LOWEST_FREQUENCY = 0.01  # cycles a pixel
_WAVES = 6


def random_filter(image: Floats, amount: float, rng: Generator) -> Floats:
    """A smooth gain over the plane of frequencies."""
    down, across = _frequencies(image)
    taps = rng.normal(0, rng.uniform(0.7, 3), (_WAVES, 2))
    waves = (np.cos(2 * np.pi * (down * float(row) + across * float(column))) - 1 for row, column in taps)
    log_gain = amount * sum(rng.normal(0.15, 0.55) * wave for wave in waves)
    return _filtered(image, np.exp(np.minimum(log_gain, 2)))


def random_tones(image: Floats, amount: float, rng: Generator) -> Floats:
    """A rising curve, which the channels share or not, and a mix of the channels."""
    channels = image.shape[2]
    rises = np.exp(amount * (rng.normal(0, 0.9, (6, 1)) + rng.integers(2) * rng.normal(0, 0.5, (6, channels))))
    curves = np.vstack([np.zeros(channels), rises.cumsum(0) / rises.sum(0)])
    span = np.exp(amount * rng.normal(-0.5, 0.7))
    curves = span * curves + rng.random() * (1 - span)
    toned = [np.interp(image[..., at], np.linspace(0, 1, len(curves)), curves[:, at]) for at in range(channels)]
    mixing = np.eye(channels) + rng.integers(2) * rng.normal(0, 0.25 * amount, (channels, channels))
    return np.asarray(cv2.transform(np.stack(toned, axis=2), mixing), float).reshape(image.shape)


def random_field(image: Floats, amount: float, rng: Generator) -> Floats:
    """Added noise whose spectrum has any centre, width and orientation."""
    down, across = _frequencies(image)
    centre = rng.choice([rng.uniform(0.02, 0.6), _LOWEST_FREQUENCY * 50 ** rng.random()])
    radius = np.hypot(down, across) + _LOWEST_FREQUENCY / 4
    log_gain = -((np.log(radius / centre) / (0.1 * 20 ** rng.random())) ** 2)
    if rng.integers(3):
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        log_gain -= ((down * np.cos(angle) + across * np.sin(angle)) / radius / (0.02 * 40 ** rng.random())) ** 2
    noise = rng.standard_normal((*image.shape[:2], rng.choice([1, image.shape[2]])), dtype=np.float32)
    field = _filtered(noise, np.exp(log_gain - log_gain.max()))
    return image + 0.18 * amount * field / np.sqrt(np.mean(field**2))


def _frequencies(image: Floats) -> tuple[Floats, Floats]:
    return fftfreq(image.shape[0]).astype(np.float32)[:, None], rfftfreq(image.shape[1]).astype(np.float32)


def _filtered(image: Floats, gain: Floats) -> Floats:
    return irfft2(rfft2(image, axes=(0, 1)) * gain.astype(np.float32)[..., None], image.shape[:2], axes=(0, 1))


FAMILIES: dict[str, Callable[[Floats, float, Generator], Floats]] = {
    family.__name__: family for family in (random_filter, random_tones, random_field)
}
