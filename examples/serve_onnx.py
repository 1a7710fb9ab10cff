"""Classify images with a file from `unshift export`, as `unshift predict` does, and without torch or unshift.

python examples/serve_onnx.py resnet50.onnx photo.jpg ...

Needs onnxruntime, NumPy and Pillow. TIFF and deep files also need tifffile and imagecodecs, and HEIC pillow-heif.
It does not read DICOM.
"""

import io
import json
import re
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageCms

FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"]
# For each EXIF orientation: whether to mirror, and then the quarter turns anticlockwise.
MOVES = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


@dataclass
class Stored:
    """An image's samples as its file holds them."""

    values: np.ndarray  # (height, width, grey or RGB and then perhaps alpha)
    orientation: int = 1
    white: float | None = None  # if the file declares it
    likely_white: float | None = None  # PNG's significant bits, which may or may not have been scaled up to 16
    inverted: bool = False
    premultiplied: bool = False
    opacity: np.ndarray | None = None  # in place of alpha among the values

    @property
    def colours(self) -> np.ndarray:
        return self.values[..., : 1 if self.values.shape[2] < 3 else 3]

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @cached_property
    def peak(self) -> float:
        return np.quantile(self.colours, 0.99, method="higher")


def read(path: str) -> Stored:
    content, formats = Path(path).read_bytes(), FORMATS
    if content[128:132] == b"DICM":
        raise ValueError("this example does not read DICOM")
    if content[:2] in (b"II", b"MM") and (stored := read_tiff(content)):
        return stored
    if content[:2] == b"\xff\xd8" and (stored := read_deep_jpeg(content)):
        return stored
    if content[4:8] == b"ftyp" and b"avif" not in content[:32]:
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats = ["HEIF"]
    image = Image.open(io.BytesIO(content), formats=formats)
    if getattr(image, "n_frames", 1) > 1 and image.format not in ("MPO", "TIFF"):
        raise ValueError("it is a stack of frames, not one image")
    image.load()
    orientation = orientation_of(image)
    if stored := read_deep(content, image.format):
        return replace(stored, orientation=orientation)
    if image.mode == "F":
        return Stored(np.atleast_3d(image), orientation)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "CMYK" and (inks := image.info.get("icc_profile")):
        image = ImageCms.profileToProfile(image, io.BytesIO(inks), ImageCms.createProfile("sRGB"), outputMode="RGB")
    return Stored(np.asarray(image.convert("RGB")), orientation, white=255)


def orientation_of(image: Image.Image) -> int:
    with suppress(Exception):
        return exif_orientation(image.info.get("exif", b"")) or image.getexif()[0x0112]
    return 1


def exif_orientation(exif: bytes) -> int | None:
    """Pillow stops at the first malformed EXIF tag, so the entries are searched directly."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        for entry in range(*struct.unpack_from(f"{order}H", exif, start)):
            tag, _, _, value = struct.unpack_from(f"{order}HHIH", exif, start + 2 + 12 * entry)
            if tag == 0x0112:
                return value
    return None


def read_tiff(content: bytes) -> Stored | None:
    """None for bilevel, CMYK and YCbCr files, which Pillow converts."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = max(tiff.pages, key=lambda page: page.size)
        whole = [each for each in tiff.pages if not each.is_reduced and each.imagewidth >= 0.6 * page.imagewidth]
        if len(whole) > 1 or page.imagedepth > 1 or tiff.series[0].size > page.size:
            raise ValueError("it is a stack of pages, not one image")
        orientation, inverted = page.tags.valueof("Orientation", 1), page.tags.valueof("PhotometricInterpretation") == 0
        if page.photometric == 3 and page.samplesperpixel == 1 and page.bitspersample > 1:
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return Stored(palette[page.asarray()], orientation, white=255)
        if page.photometric > 2 or page.bitspersample == 1:
            return None
        planes, _, height, width, _ = page.shaped
        values = np.concatenate(page.asarray().reshape(planes, height, width, -1), axis=2)
        alpha = next(iter(page.extrasamples), 0)
        colours = 3 if page.photometric == 2 else values.shape[2] - (alpha > 0)
        if colours not in (1, 3) or values.shape[2] > 4:
            raise ValueError(f"it has {values.shape[2]} channels")
        bits = int(found[1]) if (found := re.search(r'SignificantBits="(1[0-5]|\d)"', page.description)) else 0
        if values.dtype.kind == "u" and page.bitspersample not in (16, 32, 64):
            bits = page.bitspersample
        white = 2**bits - 1 if bits and values[..., :colours].max() < 2**bits else None
        opacity = opacity_of(values, alpha == 1, page.is_geotiff) if alpha else None
        return Stored(values[..., :colours], orientation, white, None, inverted, alpha == 1, opacity)


def opacity_of(values: np.ndarray, premultiplied: bool, is_map: bool) -> np.ndarray | None:
    """A TIFF's last band, if it is transparency and not, say, a satellite's infrared."""
    band, top = values[..., -1:], float(values[..., -1].max())
    if is_map:
        return np.float32(band > 0) if top and (band[band > 0] == top).all() else None
    if top in [2**bits - 1 for bits in (1, *range(8, 33))] and np.median(band[band > 0]) == top:
        return np.float32(band / top)
    if not values.any() or (premultiplied and (values <= band).all()):
        return band
    raise ValueError("its last band is tagged as alpha, but is seldom opaque")


def read_deep_jpeg(content: bytes) -> Stored | None:
    start, orientation = 2, None
    while content[start : start + 1] == b"\xff":
        marker, length = struct.unpack_from(">BH", content, start + 1)
        segment, start = content[start + 4 : start + 2 + length], start + 2 + length
        orientation = exif_orientation(segment) if segment.startswith(b"Exif") else orientation
        if marker in range(0xC0, 0xC4) and (bits := segment[0]) > 8:
            from imagecodecs import jpeg_decode

            return Stored(np.atleast_3d(jpeg_decode(content)), orientation or 1, None if bits == 16 else 2**bits - 1)
    return None


def read_deep(content: bytes, image_format: str) -> Stored | None:
    """PNG, PPM and JPEG 2000 files of more than 8 bits, whose colour Pillow cuts to 8."""
    if image_format == "PNG" and content[24] == 16:
        from imagecodecs import png_decode

        stored = Stored(np.atleast_3d(png_decode(content)))
        if not (chunk := re.search(rb"\0\0\0[\1-\4]sBIT([\1-\x0f])", content.partition(b"IDAT")[0])):
            return stored
        white = 2 ** chunk[1][0] - 1
        unscaled = stored.colours.max() <= white and (stored.colours % (2**16 // (white + 1)) > 1).any()
        return replace(stored, white=white) if unscaled else replace(stored, likely_white=white)
    if image_format == "PPM" and (header := re.match(rb"P([2356])" + rb"(?:\s|#.*)+(\d+)" * 3 + rb"\s", content)):
        kind, width, height, white = map(int, header.groups())
        if white > 255:
            body, shape = content[header.end() :], (height, width, 1 if kind in (2, 5) else 3)
            values = np.array(body.split(), np.uint16) if kind < 5 else np.frombuffer(body, ">u2", np.prod(shape))
            return Stored(values.reshape(shape), white=None if white == 65535 else white)
    if image_format == "JPEG2000" and (bits := content[content.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1) > 8:
        from imagecodecs import jpeg2k_decode

        return Stored(np.atleast_3d(jpeg2k_decode(content)), white=None if bits == 16 else 2**bits - 1)
    return None


def white_of(image: Stored, others: list[Stored], pixel_max: float | None) -> float:
    """Where a file does not declare the value of white, the images that come with it help to decide."""
    if image.white or not image.colours.any():
        return image.white or 65535
    peaks = [other.peak for other in others if not other.white and other.is_float == image.is_float]
    peak = max(image.peak, np.quantile(peaks, 0.95, method="higher"))
    if not np.isfinite(image.colours).all() or np.quantile(image.colours, 0.01) < -0.05 * image.peak:
        raise ValueError("its pixels are negative, NaN or infinite")
    if image.likely_white:
        return image.likely_white if peak <= image.likely_white else 65535
    if image.is_float and peak <= 1.05:
        return min(pixel_max or 1, 1)
    if image.is_float or not pixel_max:
        require_one_range(np.array(peaks), image.is_float)
    if pixel_max and peak <= 1.05 * pixel_max:
        return pixel_max
    if not (pixel_max or image.is_float) and 2**14 <= peak <= 65535:
        return 65535
    raise ValueError(f"its range is unknown, with values up to about {peak:,.0f}; export the model with --pixel-max")


def require_one_range(peaks: np.ndarray, is_float: bool) -> None:
    """Refuse files that crowd under a smaller range's white beside brighter ones, with few in between."""
    whites, bright = ([1.05], 4.2) if is_float else ([255, 1023, 4095, 16383], 16383)
    for white in whites if peaks.max() > bright else []:
        under, between = (peaks > 0) & (peaks <= white), (peaks > white) & (peaks <= min(4 * white, 32767))
        if under.sum() > max(between.sum(), white == 16383):
            raise ValueError("the images seem to mix ranges; export the model with --pixel-max for each kind")


def to_levels(image: Stored, white: float) -> np.ndarray:
    """Upright pixels in 0..255, over white: bytes, or floats if they have more than 8 bits of precision."""
    shift = (white + 1) / 256  # 8-bit values that were shifted up never quite reach white
    is_shifted = shift in (4, 16, 64, 256) and np.ptp(image.colours) and not (image.colours % int(shift)).any()
    levels = np.clip(image.colours.astype(np.float32) * np.float32(1 / shift if is_shifted else 255 / white), 0, 255)
    levels = 255 - levels if image.inverted else levels
    alpha = image.values[..., levels.shape[2] :] if image.opacity is None else image.opacity
    if alpha.size:
        opaque = 1 if alpha.dtype.kind == "f" and alpha.max() <= 1 else white
        opacity = alpha.astype(np.float32) / (opaque if alpha.max() <= opaque else 65535)
        levels = np.clip((levels if image.premultiplied else levels * opacity) + 255 * (1 - opacity), 0, 255)
    step = 1e-3 if image.is_float else min(255 / white, 0.25)
    if np.abs(levels - np.rint(levels)).max() < step:
        levels = np.rint(levels).astype(np.uint8)
    mirror, turns = MOVES.get(image.orientation, (False, 0))
    return np.ascontiguousarray(np.rot90(levels[:, ::-1] if mirror else levels, turns))


def resized(plane: Image.Image, recipe: dict) -> Image.Image:
    height, width = recipe["size"]
    if plane.size == (width, height):
        return plane
    scale_to = (recipe.get("stretch_to") or recipe["size"])[::-1]
    if short_side := recipe["short_side"]:
        scale_to = [int(short_side * side / min(plane.size)) for side in plane.size]
    plane = plane.resize(scale_to, Image.Resampling[recipe["interpolation"].upper()])
    left, top = (
        margin // 2 if recipe.get("crop_down") else round(margin / 2) if margin > 0 else int(margin / 2)
        for margin in (plane.width - width, plane.height - height)
    )
    return plane.crop((left, top, left + width, top + height))


def to_input(levels: np.ndarray, recipe: dict) -> np.ndarray:
    if len(recipe["mean"]) < levels.shape[2] and levels.dtype == np.uint8:
        levels = np.atleast_3d(Image.fromarray(levels).convert("L"))
    elif len(recipe["mean"]) < levels.shape[2]:
        levels = levels @ np.float32([[0.299], [0.587], [0.114]])
    pixels = np.dstack([resized(Image.fromarray(plane), recipe) for plane in np.moveaxis(levels, 2, 0)]).clip(0, 255)
    pixels = pixels[..., ::-1] if recipe.get("bgr") else pixels
    return ((pixels / 255 - recipe["mean"]) / recipe["std"]).transpose(2, 0, 1).astype(np.float32)


def prepare(paths: list[str], recipe: dict) -> np.ndarray:
    """The model's input for these files. `recipe` is the ONNX file's `preprocessing`."""
    images, inputs = [], []
    try:
        for path in paths:
            images.append(read(path))
        for path, image in zip(paths, images, strict=True):  # noqa: B007
            inputs.append(to_input(to_levels(image, white_of(image, images, recipe.get("pixel_max"))), recipe))
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path}: {error}.") from error
    return np.stack(inputs)


def answer(scores: np.ndarray, metadata: dict) -> str:
    task, threshold = metadata.get("task", "multiclass"), 0.5 if metadata.get("activated") else 0
    if task == "multilabel":
        chosen = np.flatnonzero(scores > threshold)
    else:
        chosen = [int(scores.item() > threshold) if task == "binary" else scores.argmax()]
    return ";".join(metadata["labels"][index] if metadata.get("labels") else str(index) for index in chosen)


def main(model: str, *paths: str) -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    (outputs,) = session.run(["logits"], {"images": prepare(list(paths), metadata["preprocessing"])})
    for path, scores in zip(paths, outputs, strict=True):
        print(path, answer(scores, metadata), sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
