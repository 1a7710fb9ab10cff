"""One image file, decoded to the picture that a person sees."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from unshift.data.preprocessing import Pixels
from unshift.errors import UnshiftError, first_line
from unshift.files import PathLike

MAX_PIXELS = 120_000_000
MAX_ASPECT_RATIO = 250  # scaling the short side of a thinner strip up to a model's size would exhaust memory

# Named, because Pillow would otherwise also run PostScript that is saved under an image's suffix.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")


def read_image(path: PathLike) -> Pixels:
    """The file as upright (height, width, 3) RGB, whatever its suffix says. Transparency is shown over white."""
    try:
        return _decode(Path(path))
    except Image.DecompressionBombError as error:
        raise UnshiftError(f"Cannot read {path}: it is past the limit of {MAX_PIXELS:,} pixels.") from error
    except Image.UnidentifiedImageError as error:
        raise UnshiftError(f"Cannot read {path}: it is not an image in {', '.join(_FORMATS)} format.") from error
    except Exception as error:  # Pillow's decoders report damage with many types of error
        raise UnshiftError(f"Cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}.") from error


def _decode(path: Path) -> Pixels:
    if not path.is_file():
        raise ValueError("it is missing, or not a regular file")
    with Image.open(path, formats=_FORMATS) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
            raise ValueError(f"its shape, {width}x{height}, is past the limit of {MAX_ASPECT_RATIO} to 1")
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(_as_rgb(_as_8_bit(image)))


def _as_8_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255, which turns the picture white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return Image.fromarray((values >> 8).astype(np.uint8))
    if image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        return Image.fromarray(np.rint(values * 255).astype(np.uint8))
    raise ValueError("its pixels have no known range; save it with 8 or 16 bits, or as floats in 0..1")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if image.mode == "CMYK" and (inks := image.info.get("icc_profile")):
        return (
            ImageCms.profileToProfile(image, BytesIO(inks), ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        )
    return image if image.mode == "RGB" else image.convert("RGB")
