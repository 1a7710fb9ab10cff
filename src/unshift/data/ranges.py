"""What the brightness of a folder's deep files says about their range, where they declare none."""

from collections.abc import Mapping

import numpy as np

from unshift.errors import FolderError

Peaks = Mapping[str, float]  # how bright each file gets, by its name

FULL_RANGE = 2**16 - 1
FAR_UNDER = 2**14 - 1  # the deepest sensors that are commonly stored in 16 bits without scaling
OVERSHOOT = 1.05  # resampling leaves floats a little outside their range

_BITS = (8, 10, 12, 14, 16)
_TYPICAL = 0.95  # a stray file does not speak for its folder


class UnknownRangeError(FolderError):
    """The value of white is not known."""


def typical_peak(peaks: Peaks) -> float:
    return float(np.quantile(list(peaks.values()), _TYPICAL, method="higher")) if peaks else 0


def require_one_range(peaks: Peaks, is_float: bool, pixel_max: float | None) -> None:
    """Refuse files that crowd under a smaller range's white beside brighter ones, with few in between.

    The dark pictures of one camera thin out gradually instead.
    """
    if is_float:
        whites, bright = [OVERSHOOT], 4 * OVERSHOOT
    elif pixel_max:
        whites, bright = [pixel_max * OVERSHOOT], pixel_max * OVERSHOOT
    else:
        whites, bright = [2**bits - 1 for bits in _BITS[:-1]], FAR_UNDER
    brightest = max(peaks, key=peaks.__getitem__)
    for white in whites if peaks[brightest] > bright else ():
        under = [name for name, peak in peaks.items() if 0 < peak <= white]
        between = sum(white < peak <= min(4 * white, FULL_RANGE / 2) for peak in peaks.values())
        # One picture at a quarter of the others' brightness is no rarity.
        if len(under) > max(between, white == FAR_UNDER):
            dim = max(under, key=peaks.__getitem__)
            alike = "" if is_float else f", or, if the first is only dark, give {_white_for(peaks[brightest])}"
            raise UnknownRangeError(
                f"The images seem to mix ranges, and declare none: {dim} reaches about {_rounded(peaks[dim])}, and "
                f"{brightest} about {_rounded(peaks[brightest])}; run each kind apart with its own --pixel-max "
                f"(pixel_max= in Python){alike}."
            )


def unknown_range(name: str, peak: float, is_float: bool, pixel_max: float | None) -> UnknownRangeError:
    cause = "declare no range" if pixel_max is None else f"are past the pixel maximum of {pixel_max:g}"
    dark = f", or {FULL_RANGE} if the images are that dark" if peak <= FAR_UNDER and not is_float else ""
    return UnknownRangeError(
        f"The values of {name} and the files like it reach about {peak:,.0f} and {cause}; give the value of "
        f"white with --pixel-max (pixel_max= in Python): {_white_for(peak)}{dark}."
    )


def _white_for(peak: float) -> str:
    bits = next((bits for bits in _BITS if peak < 2**bits), 32)
    return f"{2**bits - 1} for {bits}-bit data"


def _rounded(peak: float) -> str:
    return f"{peak:,.0f}" if peak >= 10 else f"{peak:.2g}"
