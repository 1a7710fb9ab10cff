"""Small copies of large photos, so that a second reader need not decode the files again."""

import math
from dataclasses import replace

import numpy as np
from PIL import Image

from unshift.data.imageset import ImageSet
from unshift.data.pixels import Decoded, DeepImage, LargeImage

PREVIEW_SIDE = 224  # the short one is at least this, unless the image's is less

_MOST_BYTES = 2**28


def keeping_previews(images: ImageSet, most: int | None = None) -> ImageSet:
    """The same images. Reading one keeps its preview, for the first `most` and within a budget of memory."""
    if images.root is None:  # they are in memory
        return images
    kept: dict[int, Decoded] = {}
    room = _MOST_BYTES

    def read(index: int) -> Decoded:
        nonlocal room
        image = images.read(index)
        if index not in kept and room > 0 and len(kept) < (most or len(images)) and not isinstance(image, DeepImage):
            kept[index] = _reduced(image)
            room -= math.prod(kept[index].shape)
        return image

    return replace(images, read=read, preview=lambda at: kept[at] if at in kept else _reduced(images.read(at)))


def previews_of(images: ImageSet) -> ImageSet:
    """The same pixels whether or not they were kept."""
    return replace(images, read=images.preview or (lambda index: _reduced(images.read(index))))


def _reduced(image: Decoded) -> Decoded:
    """Averaged over whole blocks, which is many times as fast as resampling."""
    if (factor := min(image.shape[:2]) // PREVIEW_SIDE) < 2:
        return image
    if isinstance(image, LargeImage):
        return np.atleast_3d(np.array(image.picture.reduce(factor)))
    if isinstance(image, DeepImage) or image.dtype != np.uint8:
        return image
    return _reduced(LargeImage(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)))
