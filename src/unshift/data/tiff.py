"""TIFF files, which come in more layouts than Pillow reads rightly."""

import re
from typing import IO

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from unshift.data.image_limits import check_single, check_size
from unshift.data.orientation import upright
from unshift.data.pixels import Decoded, DeepImage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MOST_PAGES_COMPARED = 32  # no pyramid has more levels
_OPAQUE = {2**bits - 1 for bits in (1, *range(8, 33))}


def read_tiff(file: IO[bytes]) -> Decoded | int:
    """The file's one picture; or its page number, if it is bilevel or in a colour model that Pillow converts."""
    with TiffFile(file, name="the file") as tiff:
        page = _only_page(tiff)
        check_size(page.imagewidth, page.imagelength)
        has_palette = page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel == 1
        if (page.photometric > PHOTOMETRIC.RGB and not has_palette) or page.bitspersample == 1:
            if page.bitspersample > 8 and page.photometric != PHOTOMETRIC.SEPARATED:
                model = PHOTOMETRIC(page.photometric).name
                raise ValueError(f"it has {page.bitspersample}-bit {model} samples; save it as grey or RGB")
            return page.index
        alpha = next(iter(page.extrasamples), None)
        has_alpha = alpha in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
        colours = 3 if page.photometric == PHOTOMETRIC.RGB else page.samplesperpixel - has_alpha
        if colours not in (1, 3) or page.samplesperpixel > 4:
            raise ValueError(f"it has {page.samplesperpixel} channels; save those that the model takes as grey or RGB")
        if max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise ValueError("it is cut short")
        planes, _, height, width, _ = page.shaped
        stored = page.asarray(maxworkers=1).reshape(planes, height, width, -1)
        samples = upright(np.concatenate(stored, axis=2), page.tags.valueof("Orientation", 1))
        if has_palette:
            return _palette(page)[samples[..., 0]]
        premultiplied = alpha == EXTRASAMPLE.ASSOCALPHA
        return DeepImage(
            samples[..., :colours],
            _opacity(samples, premultiplied, page.is_geotiff) if has_alpha else None,
            premultiplied=premultiplied,
            white_is_zero=page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE,
            declared_max=_declared_max(page, samples[..., :colours]),
        )


def _only_page(tiff: TiffFile) -> TiffPage:
    """The largest page, if the others are thumbnails, masks or levels of its pyramid."""
    if len(tiff.pages) > _MOST_PAGES_COMPARED:
        check_single(len(tiff.pages), "pages")
    if not (pages := [page.aspage() for page in tiff.pages]):
        raise ValueError("it holds no image")
    main = max(pages, key=lambda page: (not page.is_mask, page.imagewidth * page.imagelength))

    def is_smaller_copy(page: TiffPage) -> bool:
        scale = page.imagewidth / main.imagewidth
        return page.is_reduced or page.is_mask or (scale < 0.6 and abs(page.imagelength - scale * main.imagelength) < 2)

    check_single(1 + sum(not is_smaller_copy(page) for page in pages if page is not main), "pages")
    check_single(main.imagedepth, "planes")
    if len(pages) == 1 and (tiff.is_imagej or tiff.is_shaped or tiff.is_stk):  # these may list only their first plane
        check_single(tiff.series[0].size // main.size, "planes")
    return main


def _palette(page: TiffPage) -> NDArray:
    """An 8-bit colour for each index. The standard has 16 bits there, and some writers use the lower 8."""
    if (colours := page.colormap) is None:
        raise ValueError("its palette is missing")
    return (colours.T >> (8 if colours.max() > 255 else 0)).astype(np.uint8)


def _opacity(samples: NDArray, premultiplied: bool, is_map: bool) -> NDArray | None:
    """The last band, if it is transparency. GDAL tags any fourth band as alpha, near infrared above all."""
    band, top = samples[..., -1:], float(samples[..., -1].max())
    shown = band[band > 0]
    if is_map:
        return (band > 0).astype(np.float32) if shown.size and (shown == top).all() else None
    if top in _OPAQUE and np.median(shown) == top:
        return band.astype(np.float32) / np.float32(top)
    if not samples.any() or (premultiplied and (samples <= band).all()):
        return band
    raise ValueError(
        f"its {'fourth' if samples.shape[2] == 4 else 'second'} band is tagged as alpha but is seldom opaque, "
        "so it may be another measurement, such as infrared; save it without that band"
    )


def _declared_max(page: TiffPage, values: NDArray) -> float | None:
    """MaxSampleValue and SMaxSampleValue take no part: by TIFF 6.0 they are statistics, and no range."""
    if values.dtype.kind == "u" and page.bitspersample not in (16, 32, 64):
        return 2**page.bitspersample - 1
    bits = re.search(r'SignificantBits="(\d\d?)"', page.description)  # OME-TIFF
    if bits and int(bits[1]) < page.bitspersample and values.max() < 2 ** int(bits[1]):
        return 2 ** int(bits[1]) - 1
    return None
