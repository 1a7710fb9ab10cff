"""Files or PIL images as one ImageSet, whose deep images share one range."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from unshift.data.images import ImageSource, decode, file_behind
from unshift.data.imageset import NO_CONTENT, ImageSet, file_key, pixel_key
from unshift.data.pixels import Decoded, DeepImage
from unshift.errors import UnshiftError

_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")
_RANGE_SAMPLE = 60  # files
_PEAK_QUANTILE = 0.95  # one stray 16-bit file does not make a folder of 12-bit ones dark


def image_set(
    name: str,
    root: Path | None,
    files: Sequence[str],
    sources: Sequence[ImageSource] | None = None,
    *,
    keep_grey: bool = False,
) -> ImageSet:
    """The `files` in `root`, or the `sources` that go by those names. Grey images become RGB, unless `keep_grey`."""
    reader = _Reader(name, files, sources.__getitem__ if sources else lambda index: Path(root or "", files[index]))
    read = reader.read if keep_grey else reader.read_rgb
    return ImageSet(name, len(files), read, files=files, root=root, content_key=reader.content_key)


class _Reader:
    def __init__(self, name: str, files: Sequence[str], source: Callable[[int], ImageSource]) -> None:
        self._name, self._files, self._source = name, files, source
        self._peaks: dict[bool, float] | None = None
        self._peaks_lock, self._pillow_lock = threading.Lock(), threading.Lock()

    def read(self, index: int) -> Decoded:
        source, file = self._source(index), self._files[index]
        if isinstance(source, Image.Image):
            with self._pillow_lock:  # one image may be listed twice, and loads when it is first used
                image = decode(source, file)
        else:
            image = decode(source, file if file == self._name else f"{self._name}/{file}")
        return replace(image, folder_peak=self._peak) if isinstance(image, DeepImage) else image

    def read_rgb(self, index: int) -> Decoded:
        image = self.read(index)
        return image if isinstance(image, DeepImage) or image.shape[2] == 3 else image.repeat(3, axis=2)

    def content_key(self, index: int) -> int:
        source = self._source(index)
        if not isinstance(source, Image.Image):
            return file_key(Path(source))
        with self._pillow_lock:
            try:
                path = file_behind(source)
                return file_key(path) if path else pixel_key(decode(source, self._files[index]))
            except (OSError, ValueError):
                return NO_CONTENT

    def _peak(self, is_float: bool) -> float:
        with self._peaks_lock:
            if self._peaks is None:
                self._peaks = self._sampled_peaks()
        return self._peaks.get(is_float, 0)

    def _sampled_peaks(self) -> dict[bool, float]:
        """How bright the files without a declared range get: those of integers, and those of floats."""
        images = ImageSet(self._name, len(self._files), self.read, content_key=self.content_key)
        images = images.subset([at for at, file in enumerate(self._files) if not file.lower().endswith(_NEVER_DEEP)])
        peaks: dict[bool, list[float]] = {}
        for index in images.sample(_RANGE_SAMPLE):
            try:
                image = images.read(index)
            except UnshiftError:
                continue
            if isinstance(image, DeepImage):
                peaks.setdefault(image.is_float, []).append(image.peak)
        return {kind: float(np.quantile(found, _PEAK_QUANTILE, method="higher")) for kind, found in peaks.items()}
