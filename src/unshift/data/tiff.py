"""TIFF files, which come in more layouts than Pillow reads rightly."""

import re
from typing import IO

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from unshift.data.image_limits import check_single, check_size
from unshift.data.orientation import upright
from unshift.data.pixels import DeepImage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MOST_PAGES_COMPARED = 32  # no pyramid has more levels


def read_tiff(file: IO[bytes]) -> DeepImage | int:
    """The file's one picture; or its page number, if it is bilevel or in a colour model that Pillow converts."""
    with TiffFile(file, name="the file") as tiff:
        page = _only_page(tiff)
        check_size(page.imagewidth, page.imagelength)
        if page.photometric > PHOTOMETRIC.RGB or page.bitspersample == 1:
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
        return DeepImage(
            samples[..., :colours],
            samples[..., colours:] if has_alpha else None,
            premultiplied=alpha == EXTRASAMPLE.ASSOCALPHA,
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


def _declared_max(page: TiffPage, values: NDArray) -> float | None:
    if values.dtype.kind == "u" and page.bitspersample not in (16, 32, 64):
        return 2**page.bitspersample - 1
    claims = [float(np.max(page.tags.valueof(tag, 0))) for tag in ("MaxSampleValue", "SMaxSampleValue")]
    if bits := re.search(r'SignificantBits="(\d\d?)"', page.description):  # OME-TIFF
        claims += [2 ** int(bits[1]) - 1] if int(bits[1]) < page.bitspersample else []
    # Some writers put the picture's own maximum in these tags, which says nothing about the range.
    whole_bits, largest = {2**bits - 1 for bits in range(8, 33)}, values.max()
    return next((claim for claim in claims if claim > largest or (claim == largest and claim in whole_bits)), None)
