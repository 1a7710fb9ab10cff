"""One picture, saved in the many ways that people's cameras and programs save it."""

import struct
import zlib

import cv2
import numpy as np
from PIL import ExifTags, Image


def picture(seed=0, height=40, width=48):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def save_pictures(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(folder / name, "PNG")
    return folder


def png_claiming(width, height):
    """A few bytes whose header claims this size."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"\0")) + chunk(b"IEND", b"")


def _saved(mode="RGB", **options):
    def save(image, path):
        image.convert(mode).save(path, **options)
        return image.convert(mode).convert("RGB")

    return save


def _rotated(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    if path.suffix != ".jpg":
        return image
    with Image.open(path) as lossy:
        return lossy.transpose(Image.Transpose.ROTATE_270)


def _deep_grey(dtype, scale):
    def save(image, path):
        Image.fromarray((np.asarray(image.convert("L"), dtype=np.float64) * scale).astype(dtype)).save(path)
        return image.convert("L").convert("RGB")

    return save


def _deep_colour(image, path):
    cv2.imwrite(str(path), np.asarray(image)[..., ::-1].astype(np.uint16) * 257)
    return image


def _transparent_corner(image, path):
    cut_out, on_white = image.convert("RGBA"), image.copy()
    cut_out.paste((0, 0, 0, 0), (0, 0, 9, 9))
    on_white.paste("white", (0, 0, 9, 9))
    cut_out.save(path)
    return on_white


# Each saves the picture under its name, and returns the plain RGB picture that the file shows.
FORMS = {
    "rotated.jpg": _rotated,
    "rotated.png": _rotated,
    "rotated.tif": _rotated,
    "grey.png": _saved("L"),
    "grey-alpha.png": _saved("LA"),
    "one-bit.png": _saved("1"),
    "palette.png": _saved("P"),
    "palette.gif": _saved("P"),
    "opaque.png": _saved("RGBA"),
    "transparent.png": _transparent_corner,
    "cmyk.tiff": _saved("CMYK"),
    "lossless.webp": _saved(lossless=True),
    "bitmap.bmp": _saved(),
    "png-inside.JPEG": _saved(format="PNG"),
    "UPPER.PNG": _saved(),
    "café au lait.png": _saved(),
    "16-bit-grey.png": _deep_grey(np.uint16, 257),
    "16-bit-big-endian.tif": _deep_grey(">u2", 257),
    "16-bit.pgm": _deep_grey(np.uint16, 257),
    "16-bit-colour.png": _deep_colour,
    "float.tif": _deep_grey(np.float32, 1 / 255),
}


def save_forms(odd, plain, seed=0):
    """Fill two folders with the same pictures in the same order: in every form, and as plain RGB PNGs."""
    odd.mkdir(parents=True)
    plain.mkdir(parents=True)
    for place, name in enumerate(sorted(FORMS)):
        FORMS[name](picture(seed + place), odd / name).save(plain / f"{place:02}.png")
