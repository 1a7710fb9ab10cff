"""Pixels of any depth, and the value that is white in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unshift.data import ranges
from unshift.data.ranges import FAR_UNDER, FULL_RANGE, OVERSHOOT, Peaks

Bytes = NDArray[np.uint8]
Pixels = NDArray[np.uint8 | np.float32]  # (height, width, 1 or 3) in 0..255; floats keep a deep file's precision


@dataclass(frozen=True)
class DeepImage:
    """Samples of any depth, as the file stores them."""

    values: NDArray  # (height, width, 1 or 3)
    alpha: NDArray | None = None  # (height, width, 1)
    premultiplied: bool = False
    white_is_zero: bool = False
    declared_max: float | None = None
    likely_max: float | None = None  # what the file declares, unless its folder shows that values were scaled up
    name: str = "the image"
    folder_peaks: Callable[[bool], Peaks] = lambda is_float: {}  # of the files like this one around it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @cached_property
    def peak(self) -> float:
        """The brightest value but for hot pixels and burnt-in text, which say nothing about the range."""
        return float(np.quantile(self.values, 0.99, method="higher"))

    def check(self) -> None:
        if self.values.dtype.kind == "u":
            return
        if not np.isfinite(self.values).all():
            raise ValueError("some of its pixels are NaN or infinite")
        if np.quantile(self.values, 0.01) < -(OVERSHOOT - 1) * self.peak:
            raise ValueError("its pixels are negative, so they have no known range; save it with black at 0")

    def scaled(self, pixel_max: float | None = None) -> Pixels:
        """The pixels in 0..255, over white where they are transparent."""
        white = self.declared_max or self._white(pixel_max)
        if self.values.dtype == np.uint8 and white == 255 and self.alpha is None and not self.white_is_zero:
            return np.ascontiguousarray(self.values)
        levels = np.clip(self.values.astype(np.float32) * np.float32(255 / self._top(white)), 0, 255)
        if self.white_is_zero:
            levels = 255 - levels
        if self.alpha is not None:
            opaque = 1 if self.alpha.dtype.kind == "f" and self.alpha.max() <= 1 else white
            opacity = self.alpha.astype(np.float32) / np.float32(opaque if self.alpha.max() <= opaque else FULL_RANGE)
            levels = np.clip((levels if self.premultiplied else levels * opacity) + 255 * (1 - opacity), 0, 255)
        # A deep copy of an 8-bit picture takes the 8-bit path, whose resizing rounds, and so gives the very same input.
        rounded, step = np.rint(levels), 1e-3 if self.is_float else min(255 / white, 0.25)
        return rounded.astype(np.uint8) if np.ptp(rounded) and np.abs(levels - rounded).max() < step else levels

    def _top(self, white: float) -> float:
        """White, unless these are 8-bit values that were shifted up, which never quite reach it."""
        shift = (white + 1) / 256
        is_shifted = shift in (4, 16, 64, 256) and np.ptp(self.values) and not (self.values % int(shift)).any()
        return 255 * shift if is_shifted else white

    def _white(self, pixel_max: float | None) -> float:
        may_be_full = not self.is_float and pixel_max is None
        if may_be_full and FAR_UNDER < self.peak <= FULL_RANGE:
            return FULL_RANGE
        if not self.values.any():
            return FULL_RANGE  # any range gives the same picture
        around = self.folder_peaks(self.is_float)
        peak = max(self.peak, ranges.typical_peak(around))
        if self.likely_max is not None:
            return self.likely_max if peak <= self.likely_max else FULL_RANGE
        if self.is_float and peak <= OVERSHOOT:
            return min(pixel_max or 1, 1)
        given = pixel_max if pixel_max is not None and peak <= pixel_max * OVERSHOOT else None
        if self.is_float or given is None:
            ranges.require_one_range({**around, self.name: self.peak}, self.is_float, pixel_max)
        if given is not None:
            return given
        if may_be_full and FAR_UNDER < peak <= FULL_RANGE:
            return FULL_RANGE
        raise ranges.unknown_range(self.name, peak, self.is_float, pixel_max)


@dataclass(frozen=True)
class LargeImage:
    """An upright 8-bit picture that stays in Pillow until it is resized: a copy out and back doubles the time."""

    picture: Image.Image  # grey or RGB

    @property
    def shape(self) -> tuple[int, ...]:
        return self.picture.height, self.picture.width, len(self.picture.getbands())


Decoded = Pixels | LargeImage | DeepImage  # a DeepImage where the file does not say what white is


def to_levels(image: Decoded, pixel_max: float | None = None) -> Pixels:
    if isinstance(image, LargeImage):
        return np.atleast_3d(np.array(image.picture))
    return image.scaled(pixel_max) if isinstance(image, DeepImage) else image


def to_bytes(image: Decoded, pixel_max: float | None = None) -> Bytes:
    """An image or a batch as u8, for what cannot take deep pixels."""
    levels = to_levels(image, pixel_max)
    return (levels if levels.dtype == np.uint8 else np.rint(levels)).astype(np.uint8, copy=False)
