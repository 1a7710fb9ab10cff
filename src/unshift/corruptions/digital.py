"""Changes of colour, resolution and encoding."""

import io

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from unshift.corruptions.pictures import Picture, grey, to_picture, to_pixels

_SATURATION, _VALUE = 1, 2


def contrast(x: Picture, rng: Generator, factor: float) -> Picture:
    means = np.array(cv2.mean(x)[: x.shape[2]], dtype=np.float32)
    return x * factor + means * (1 - factor)


def brightness(x: Picture, rng: Generator, offset: float) -> Picture:
    return _adjust_hsv(x, _VALUE, 1, offset)


def saturate(x: Picture, rng: Generator, factor: float, offset: float) -> Picture:
    return _adjust_hsv(x, _SATURATION, factor, offset)


def jpeg_compression(x: Picture, rng: Generator, quality: int) -> Picture:
    encoded = io.BytesIO()
    _to_pillow(x).save(encoded, "JPEG", quality=quality)
    return _from_pillow(Image.open(encoded))


def pixelate(x: Picture, rng: Generator, scale: float) -> Picture:
    image = _to_pillow(x)
    small = image.resize((int(image.width * scale) or 1, int(image.height * scale) or 1), Image.Resampling.BOX)
    return _from_pillow(small.resize(image.size, Image.Resampling.BOX))


def _adjust_hsv(x: Picture, channel: int, factor: float, offset: float) -> Picture:
    if x.shape[2] == 1:
        return grey(_adjust_hsv(x.repeat(3, axis=2), channel, factor, offset))
    hsv = cv2.cvtColor(x, cv2.COLOR_RGB2HSV)
    hsv[..., channel] = np.clip(hsv[..., channel] * factor + offset, 0, 1)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _to_pillow(x: Picture) -> Image.Image:
    return Image.fromarray(to_pixels(x if x.shape[2] == 3 else x[..., 0]))


def _from_pillow(image: Image.Image) -> Picture:
    return to_picture(np.atleast_3d(np.asarray(image)))
