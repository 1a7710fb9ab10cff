"""Small captioned copies of images, for the `thumbnails` macro of parts.html."""

import base64
import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE = 144


class Thumbnail(NamedTuple):
    uri: str
    caption: str
    detail: str  # a second, quieter line, such as the file's name


def thumbnail(pixels: NDArray[np.uint8], caption: str, detail: str = "") -> Thumbnail:
    """A JPEG of a few kilobytes from a (height, width, 1 or 3) u8 image of any size."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_SIDE, _SIDE))
    image.save(encoded := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return Thumbnail(f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", caption, detail)
