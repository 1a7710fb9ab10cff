"""One image, decoded to the picture that a person sees."""

import os
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageCms

from unshift.data import dicom, tiff
from unshift.data.deep_formats import JPEG_SIGNATURE, Samples, read_deep, read_deep_jpeg
from unshift.data.image_limits import TOO_LARGE, check_single, check_size
from unshift.data.orientation import orientation_of, upright, upright_picture
from unshift.data.pixels import Bytes, Decoded, DeepImage, LargeImage, to_bytes
from unshift.errors import UnshiftError, first_line, import_extra
from unshift.files import PathLike

ImageSource = PathLike | Image.Image

_READABLE = ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .ppm .pgm .pbm .pnm .jp2 .avif .heic .heif .hif"
_DICOM = ".dcm .dicom .dic .ima"
# Listed so that they are reported as skipped, and not passed over in silence.
_UNREADABLE = ".jxl .dng .cr2 .cr3 .nef .arw"
SUFFIXES = tuple(f"{_READABLE} {_DICOM} {_UNREADABLE}".split())

# Named, because Pillow would otherwise also run PostScript that is saved under an image's suffix.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_NAMES = f"{', '.join(_FORMATS)}, HEIC or DICOM"
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_LARGE = 2**20  # pixels


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_image_file(path: PathLike) -> bool:
    """By its suffix; or by its content if it is named as scanners name DICOM files: `IM0001`, or `1.2.840.17`."""
    name = os.path.basename(path)
    if has_image_suffix(name):
        return True
    if name == "DICOMDIR" or os.path.splitext(name)[1][1:].isalpha() or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return dicom.has_signature(file.read(dicom.HEADER_BYTES))
    except OSError:
        return False


def read_image(source: ImageSource, pixel_max: float | None = None) -> Bytes:
    """One image on its own, as upright u8 RGB of (height, width, 3)."""
    pixels = to_bytes(decode(source, Path(path_of(source) or "the image").name), pixel_max)
    return pixels.repeat(3 // pixels.shape[2], axis=2)


def decode(source: ImageSource, name: str) -> Decoded:
    """The upright picture, grey or RGB, whatever its suffix says. Transparency is shown over white.

    Errors call the image `name`, as they end up in reports.
    """
    try:
        image = _from_pillow(source) if isinstance(source, Image.Image) else _from_path(Path(source))
        if not isinstance(image, DeepImage):
            return image
        image.check()
        return image.scaled() if image.declared_max else replace(image, name=name)
    except Image.DecompressionBombError as error:
        raise UnshiftError(f"Cannot read {name}: {TOO_LARGE}.") from error
    except Image.UnidentifiedImageError as error:
        raise UnshiftError(f"Cannot read {name}: it is not an image in {_NAMES} format.") from error
    except Exception as error:  # decoders report damage with many types of error
        raise UnshiftError(f"Cannot read {name}: {getattr(error, 'strerror', None) or first_line(error)}.") from error


def path_of(source: ImageSource) -> str | None:
    path = getattr(source, "filename", None) if isinstance(source, Image.Image) else source
    return os.fsdecode(path) if path else None


def file_behind(image: Image.Image) -> Path | None:
    """The file that a PIL image was opened from, unless either has changed since."""
    if not (path := path_of(image)) or image.tell() or not os.path.isfile(path):
        return None
    if getattr(image, "tile", None):  # not loaded yet
        return Path(path)
    if image.format not in (*_FORMATS, "MPO"):
        return None
    with Image.open(path, formats=_FORMATS) as stored:
        was, now = ((each.tobytes(), each.mode, each.size, each.getpalette()) for each in (stored, image))
    return Path(path) if was == now else None


def _from_path(path: Path) -> Decoded:
    if not path.is_file():
        raise ValueError("it is missing, or not a regular file")
    if path.suffix.lower() in _UNREADABLE.split():  # raw files open as TIFF, and would give their thumbnail
        raise ValueError(f"{path.suffix} files are not read; convert it to JPEG, PNG or TIFF")
    with path.open("rb") as file:
        return _from_file(file)


def _from_file(file: IO[bytes]) -> Decoded:
    start, page, formats = file.read(dicom.HEADER_BYTES), 0, list(_FORMATS)
    file.seek(0)
    if dicom.is_dicom(start):
        return dicom.read_dicom(file)
    if start.startswith(JPEG_SIGNATURE) and (deep := read_deep_jpeg(file)):
        return _deep(*deep)
    if start.startswith(tiff.SIGNATURES):
        if not isinstance(found := tiff.read_tiff(file), int):
            return found
        page = found
    elif start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start[:32]:
        import_extra("pillow_heif", "heic").register_heif_opener()
        formats = ["HEIF"]
    with Image.open(file, formats=formats) as image:
        check_size(*image.size)
        if image.format == "TIFF":
            image.seek(page)
        elif image.format != "MPO":  # a phone's JPEG, whose further frames are previews and depth maps
            check_single(getattr(image, "n_frames", 1), "frames")
        samples = read_deep(file, image.format)
        return _converted(image) if samples is None else _deep(samples, orientation_of(image))


def _from_pillow(image: Image.Image) -> Decoded:
    """Pillow drops the depth and the declared range of some files, so an image that is unchanged is read again."""
    may_be_deep, unloaded = image.format in ("TIFF", "PNG", "PPM", "JPEG2000"), bool(getattr(image, "tile", None))
    if (may_be_deep or unloaded) and (path := file_behind(image)):  # an unloaded one's file may have been closed
        return _from_path(path)
    if may_be_deep and unloaded and image.tell() == 0 and isinstance(stream := getattr(image, "fp", None), BytesIO):
        return _from_file(BytesIO(stream.getvalue()))
    check_size(*image.size)
    return _converted(image)


def _converted(image: Image.Image) -> Decoded:
    image.load()
    orientation = orientation_of(image)
    if image.mode.startswith(("I", "F")):
        return _deep(Samples(np.asarray(image)), orientation)
    mode = "L" if image.mode != "P" and Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "CMYK" and (inks := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, BytesIO(inks), screen, outputMode="RGB") or image
    image = upright_picture(image if image.mode == mode else image.convert(mode), orientation)
    return LargeImage(image) if image.width * image.height > _LARGE else np.atleast_3d(np.array(image))


def _deep(samples: Samples, orientation: int) -> DeepImage:
    values = upright(np.atleast_3d(samples.values), orientation)
    colours = 1 if values.shape[2] < 3 else 3
    alpha = values[..., colours : colours + 1] if values.shape[2] > colours else None
    return DeepImage(values[..., :colours], alpha, declared_max=samples.declared_max, likely_max=samples.likely_max)
