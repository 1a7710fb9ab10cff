"""Noise that is independent for each pixel and channel."""

import numpy as np
from numpy.random import Generator

from unshift.corruptions.pictures import Picture


def gaussian_noise(x: Picture, rng: Generator, sd: float) -> Picture:
    return x + sd * rng.standard_normal(x.shape, dtype=np.float32)


def speckle_noise(x: Picture, rng: Generator, sd: float) -> Picture:
    return x + sd * x * rng.standard_normal(x.shape, dtype=np.float32)


def shot_noise(x: Picture, rng: Generator, photons: float) -> Picture:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: Picture, rng: Generator, share: float) -> Picture:
    draw = rng.random(x.shape, dtype=np.float32)
    return np.where(draw < share, draw < share / 2, x)
