"""PNG, PPM, JPEG and JPEG 2000 files of more than 8 bits a sample, which Pillow would refuse or cut to 8."""

import re
import struct
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unshift.data.image_limits import check_size
from unshift.data.orientation import exif_orientation
from unshift.data.ranges import FULL_RANGE

JPEG_SIGNATURE = b"\xff\xd8\xff"

_JPEG_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}  # the markers that give the size and the depth
_HEADER_BYTES = 2**16


class Samples(NamedTuple):
    values: NDArray  # (height, width), or with 1 to 4 channels
    declared_max: float | None = None
    likely_max: float | None = None


def read_deep(file: IO[bytes], image_format: str | None) -> Samples | None:
    """The samples as they are stored, or None if the file is not deep."""
    read = {"PNG": _png, "PPM": _ppm, "JPEG2000": _jpeg2000}.get(image_format or "")
    return read(_start(file, _HEADER_BYTES), file) if read else None


def read_deep_jpeg(file: IO[bytes]) -> tuple[Samples, int] | None:
    """The samples and the orientation, or None if the file is not deep."""
    file.seek(2)
    orientation = None
    while len(header := file.read(4)) == 4 and header[0] == 0xFF:
        segment = file.read(max(int.from_bytes(header[2:]) - 2, 0))
        if segment.startswith(b"Exif\0\0"):
            orientation = exif_orientation(segment)
        if header[1] not in _JPEG_FRAMES:
            continue
        bits, height, width = struct.unpack_from(">BHH", segment)
        if bits <= 8:
            return None
        from imagecodecs import jpeg_decode

        check_size(width, height)
        if b"\xff\xd9" not in file.read():  # the decoder would fill the rest with grey
            raise ValueError("it is cut short")
        return Samples(jpeg_decode(_start(file)), None if bits == 16 else 2**bits - 1), orientation or 1
    return None


def _png(header: bytes, file: IO[bytes]) -> Samples | None:
    if header[24] != 16:
        return None
    from imagecodecs import png_decode

    values = png_decode(_start(file))
    chunk = re.search(rb"\0\0\0[\1-\4]sBIT([\1-\x0f])", header.partition(b"IDAT")[0])
    if chunk is None:
        return Samples(values)
    # The standard scales the significant bits up to 16, which leaves a dark picture's low bits empty. Many writers
    # do not scale them.
    bits, colours = chunk[1][0], values[..., : 1 if values.shape[2] < 3 else 3] if values.ndim == 3 else values
    if colours.max() < 2**bits and (colours % 2 ** (16 - bits) > 1).any():
        return Samples(values, 2**bits - 1)
    return Samples(values, likely_max=2**bits - 1)


def _ppm(header: bytes, file: IO[bytes]) -> Samples | None:
    fields = re.match(rb"P[2356]\s+\d+\s+\d+\s+(\d+)", re.sub(rb"#.*", b"", header))
    if fields is None or (largest := int(fields[1])) <= 255:
        return None
    import cv2

    if (values := cv2.imdecode(np.frombuffer(_start(file), np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("it is damaged")
    # Writers declare the full range for anything in 16 bits, so it says nothing.
    return Samples(np.atleast_3d(values)[..., ::-1], None if largest == FULL_RANGE else largest)


def _jpeg2000(header: bytes, file: IO[bytes]) -> Samples | None:
    size_marker = re.search(rb"\xff\x4f\xff\x51.{38}(.)", header, re.DOTALL)
    if size_marker is None or (bits := size_marker[1][0] % 128 + 1) <= 8:
        return None
    from imagecodecs import jpeg2k_decode

    return Samples(jpeg2k_decode(_start(file)), None if bits == 16 else 2**bits - 1)


def _start(file: IO[bytes], count: int = -1) -> bytes:
    file.seek(0)
    return file.read(count)
