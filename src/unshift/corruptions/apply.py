"""Corrupt one image, repeatably."""

import hashlib
import json

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unshift.corruptions.pictures import to_picture, to_pixels
from unshift.corruptions.suites import suite_named
from unshift.errors import UnshiftError

MAX_PIXELS = 50_000_000  # a corruption holds several copies in floats
MAX_SIDE = 32_000  # OpenCV's warps index pixels with 16 bits


def corrupt(
    image: NDArray[np.uint8], name: str, severity: int | None, *, suite: str, rng: Generator
) -> NDArray[np.uint8]:
    """A corrupted copy of a u8 image of (height, width), (height, width, 1) or (height, width, 3), in the same shape.

    `suite` picks the benchmark whose constants apply: "imagenet" or "cifar10", with a severity from 1 to 5, or "mnist",
    with severity None. All randomness comes from `rng`, so calls from several threads are safe if each has its own.
    """
    corruption = suite_named(suite).corruption(name, severity)
    check_image(image)
    if not isinstance(rng, Generator):
        raise UnshiftError(
            f"rng must be a NumPy Generator, such as np.random.default_rng(0), not {type(rng).__name__}."
        )
    return to_pixels(corruption(to_picture(np.atleast_3d(image)), rng)).reshape(image.shape)


def image_rng(seed: int, name: str, severity: int | None, key: int | str) -> Generator:
    """The generator for one corruption of the image `key`, which does not depend on what was corrupted before it."""
    identity = json.dumps([str(part) for part in (seed, name, severity, key)])
    return np.random.default_rng(int.from_bytes(hashlib.sha256(identity.encode()).digest()))


def check_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise UnshiftError(f"The image must be a NumPy array, not {type(image).__name__}; convert it with np.asarray.")
    if image.dtype != np.uint8:
        raise UnshiftError(f"The image must hold uint8 pixels in 0..255, not {image.dtype}.")
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or image.size == 0:
        raise UnshiftError(f"The image must be (height, width) or (height, width, 1 or 3), not {image.shape}.")
    height, width = image.shape[:2]
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise UnshiftError(
            f"An image of {width}x{height} is past the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side."
        )
