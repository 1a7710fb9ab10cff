"""One picture, saved in the many ways that people's cameras and programs save it."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

GEO_TAGS = [(33550, "d", 3, (0.6, 0.6, 0)), (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633))]


def picture(seed=0, height=40, width=48):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def save_pictures(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(folder / name, "PNG")
    return folder


def deepened(image, white=4095):
    return np.rint(np.asarray(image, dtype=np.float64) * white / 255).astype(np.uint16)


def save_deep(path, values, significant_bits=None):
    """A 16-bit PNG of these values."""
    content = imagecodecs.png_encode(np.ascontiguousarray(values, dtype=np.uint16))
    if significant_bits:
        content = (
            content[:33] + chunk(b"sBIT", bytes([significant_bits] * np.atleast_3d(values).shape[2])) + content[33:]
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_claiming(width, height):
    """A few bytes whose header claims this size."""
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


def _tiff(arrange=np.asarray, mode="RGB", **options):
    def save(image, path):
        photometric = "rgb" if mode == "RGB" else "minisblack"
        tifffile.imwrite(path, arrange(np.asarray(image.convert(mode))), **{"photometric": photometric} | options)
        return image.convert(mode).convert("RGB")

    return save


def _pyramid(image, path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(np.asarray(image.reduce(8)), subfiletype=1)
        tiff.write(np.asarray(image), tile=(16, 16))
        tiff.write(np.asarray(image.reduce(2)))
    return image


def _significant_bits(white):
    def save(image, path):
        save_deep(path, deepened(image, white), significant_bits=12)
        return image

    return save


def _twelve_bit_ppm(image, path):
    path.write_bytes(b"P6\n# 12 bits\n%d %d\n4095\n" % image.size + deepened(image).astype(">u2").tobytes())
    return image


def _twelve_bit_jpeg2000(image, path):
    path.write_bytes(imagecodecs.jpeg2k_encode(deepened(image), reversible=True, bitspersample=12))
    return image


def _deep_transparent_corner(image, path):
    on_white = _transparent_corner(image, path)
    with Image.open(path) as cut_out:
        save_deep(path, deepened(cut_out, 65535))
    return on_white


def _twelve_bit_jpeg(image, path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    content = imagecodecs.jpeg8_encode(np.rot90(deepened(image.convert("L"))).copy(), lossless=True, bitspersample=12)
    path.write_bytes(content[:2] + b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes() + content[2:])
    return image.convert("L").convert("RGB")


def _deep_palette(image, path):
    colours, indices = np.unique(np.reshape(image, (-1, 3)), axis=0, return_inverse=True)
    palette = np.zeros((3, 2**16), np.uint16)
    palette[:, : len(colours)] = colours.T.astype(np.uint16) * 257
    tifffile.imwrite(path, np.uint16(indices).reshape(image.size[::-1]), photometric="palette", colormap=palette)
    return image


def with_infrared(pixels):
    return np.dstack([pixels, 30 + np.asarray(pixels)[..., 1] // 2])


def _transparent_tiff(**options):
    def save(image, path):
        on_white = _transparent_corner(image, path)
        with Image.open(path) as cut_out:
            values = np.dstack([deepened(image, 65535), cut_out.getchannel("A")])  # GDAL's alpha ends at 255
        tifffile.imwrite(path, values, photometric="rgb", extrasamples=["unassalpha"], **options)
        return on_white

    return save


def _malformed_exif(entry):
    def save(image, path):
        entries = sorted([entry, (ExifTags.Base.Orientation, 3, 1, 6)])
        tags = b"".join(struct.pack("<HHII", *each) for each in entries)
        image.transpose(Image.Transpose.ROTATE_90).save(path, exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4))
        with Image.open(path) as lossy:
            return lossy.transpose(Image.Transpose.ROTATE_270)

    return save


def _phone_jpeg(image, path):
    image.save(path, "MPO", save_all=True, append_images=[image.reduce(2)])
    with Image.open(path) as first:
        return first.convert("RGB")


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
    "16-bit-transparent.png": _deep_transparent_corner,
    "12-bit-unscaled.png": _significant_bits(4095),
    "12-bit-scaled.png": _significant_bits(65535),
    "16-bit-shifted.png": _deep_grey(np.uint16, 256),
    "12-bit.ppm": _twelve_bit_ppm,
    "12-bit.jp2": _twelve_bit_jpeg2000,
    "float-with-statistics.tif": _tiff(lambda pixels: np.float32(pixels / 255), extratags=[(341, "f", 1, 3.4e38)]),
    "12-bit.jpg": _twelve_bit_jpeg,
    "16-bit-palette.tif": _deep_palette,
    "infrared.tif": _tiff(with_infrared, extrasamples=["unassalpha"], extratags=GEO_TAGS),
    "masked-map.tif": _transparent_tiff(extratags=GEO_TAGS),
    "transparent.tif": _transparent_tiff(),
    "12-bit-packed.tif": _tiff(deepened, "L", bitspersample=12),
    "12-bit.ome.tif": _tiff(deepened, "L", ome=True, metadata={"SignificantBits": 12}),
    "planar.tif": _tiff(lambda pixels: deepened(pixels, 65535).transpose(2, 0, 1), planarconfig="separate"),
    "white-is-zero.tif": _tiff(lambda pixels: deepened(255 - pixels, 65535), "L", photometric="miniswhite"),
    "turned-grey.tif": _tiff(np.rot90, "L", extratags=[(274, "H", 1, 6)]),
    "float-rgb.tif": _tiff(lambda pixels: np.float32(pixels / 255)),
    "lzw.tif": _tiff(lambda pixels: deepened(pixels, 65535), compression="lzw", predictor=True),
    "big.tif": _tiff(bigtiff=True, compression="zstd"),
    "pyramid.tif": _pyramid,
    "fax.tif": _saved("1", compression="group4"),
    "palette.tif": _saved("P"),
    "exif-text-out-of-bounds.jpg": _malformed_exif((ExifTags.Base.Make, 2, 100, 60_000)),
    "exif-wrong-type.jpg": _malformed_exif((ExifTags.Base.XResolution, 2, 2, ord("x"))),
    "phone.jpg": _phone_jpeg,
}


def save_forms(odd, plain, seed=0):
    """Fill two folders with the same pictures in the same order: in every form, and as plain RGB PNGs."""
    odd.mkdir(parents=True)
    plain.mkdir(parents=True)
    for place, name in enumerate(sorted(FORMS)):
        FORMS[name](picture(seed + place), odd / name).save(plain / f"{place:02}.png")
