"""Pixels of any depth, and the value that is white in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from unshift.errors import UnshiftError

Bytes = NDArray[np.uint8]
Pixels = NDArray[np.uint8 | np.float32]  # (height, width, 1 or 3) in 0..255; floats keep a deep file's precision

_FULL_RANGE = 2**16 - 1
_FAR_UNDER = 2**14 - 1  # the deepest sensors that are commonly stored in 16 bits without scaling
_OVERSHOOT = 1.05  # resampling leaves floats a little outside their range


class UnknownRangeError(UnshiftError):
    """White is not known. That holds for a whole folder, so it ends the run where other errors skip one file."""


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
    folder_peak: Callable[[bool], float] = lambda is_float: 0  # the peak of the files like this one around it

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
        if np.quantile(self.values, 0.01) < -(_OVERSHOOT - 1) * self.peak:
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
            opaque = 1 if self.is_float and self.alpha.max() <= 1 else white
            opacity = self.alpha.astype(np.float32) / np.float32(opaque if self.alpha.max() <= opaque else _FULL_RANGE)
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
        if not self.is_float and pixel_max is None and _FAR_UNDER < self.peak <= _FULL_RANGE:
            return _FULL_RANGE
        if not self.values.any():
            return _FULL_RANGE  # any range gives the same picture
        peak = max(self.peak, self.folder_peak(self.is_float))
        if self.likely_max is not None:
            return self.likely_max if peak <= self.likely_max else _FULL_RANGE
        if self.is_float and peak <= _OVERSHOOT:
            return min(pixel_max or 1, 1)
        if pixel_max is not None and peak <= pixel_max * _OVERSHOOT:
            return pixel_max
        if not self.is_float and pixel_max is None and _FAR_UNDER < peak <= _FULL_RANGE:
            return _FULL_RANGE
        raise UnknownRangeError(self._advice(peak, pixel_max))

    def _advice(self, peak: float, pixel_max: float | None) -> str:
        bits = next((bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits), 32)
        cause = "declare no range" if pixel_max is None else f"are past the pixel maximum of {pixel_max:g}"
        dark = f", or {_FULL_RANGE} if the images are that dark" if bits < 16 and not self.is_float else ""
        return (
            f"The values of {self.name} and the files like it reach about {peak:,.0f} and {cause}; give the value of "
            f"white with --pixel-max (pixel_max= in Python): {2**bits - 1} for {bits}-bit data{dark}."
        )


Decoded = Pixels | DeepImage  # a DeepImage where the file does not say what white is


def to_levels(image: Decoded, pixel_max: float | None = None) -> Pixels:
    return image.scaled(pixel_max) if isinstance(image, DeepImage) else image


def to_bytes(image: Decoded, pixel_max: float | None = None) -> Bytes:
    """An image or a batch as u8, for what cannot take deep pixels."""
    levels = to_levels(image, pixel_max)
    return (levels if levels.dtype == np.uint8 else np.rint(levels)).astype(np.uint8, copy=False)
