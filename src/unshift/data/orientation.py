"""Turning stored pixels upright, by the orientation tag of EXIF and TIFF."""

import struct
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

# For each orientation: whether to mirror, and then the quarter turns anticlockwise.
_MOVES = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


def upright_picture(picture: Image.Image, orientation: int) -> Image.Image:
    mirror, turns = _MOVES.get(orientation, (False, 0))
    picture = ImageOps.mirror(picture) if mirror else picture
    return picture.rotate(90 * turns, expand=True) if turns else picture


def upright(pixels: NDArray, orientation: int) -> NDArray:
    mirror, turns = _MOVES.get(orientation, (False, 0))
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))


def orientation_of(image: Image.Image) -> int:
    with suppress(Exception):  # viewers show the picture whatever is wrong with its metadata
        # The base class's method, as PNG's own decodes the pixels.
        return int(
            exif_orientation(image.info.get("exif", b"")) or Image.Image.getexif(image)[ExifTags.Base.Orientation]
        )
    return 1


def exif_orientation(exif: bytes) -> int | None:
    """Pillow stops at the first malformed tag, and so loses an orientation that comes after it."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        for entry in range(*struct.unpack_from(f"{order}H", exif, start)):
            tag, _, _, value = struct.unpack_from(f"{order}HHIH", exif, start + 2 + 12 * entry)
            if tag == ExifTags.Base.Orientation:
                return value
    return None
