"""Files or PIL images as one ImageSet, whose deep images share one range."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from unshift.data.images import ImageSource, decode, file_behind
from unshift.data.imageset import NO_CONTENT, ImageSet, file_key, pixel_key
from unshift.data.pixels import Decoded, DeepImage, LargeImage
from unshift.data.ranges import Peaks
from unshift.errors import FolderError, UnshiftError
from unshift.files import PathLike

_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")
_RANGE_SAMPLE = 60  # files
_FILES_PROBED = 8  # to tell a lost drive from a lost file


def image_set(
    name: str,
    root: Path | None,
    files: Sequence[str],
    sources: Sequence[ImageSource] | None = None,
    *,
    keep_grey: bool = False,
) -> ImageSet:
    """The `files` in `root`, or the `sources` that go by those names. Grey images become RGB, unless `keep_grey`."""
    reader = _Reader(name, root, files, sources)
    read = reader.read if keep_grey else reader.read_rgb
    return ImageSet(
        name, len(files), read, files=files, root=root, content_key=reader.content_key, file_size=reader.file_size
    )


class _Reader:
    def __init__(
        self, name: str, root: Path | None, files: Sequence[str], sources: Sequence[ImageSource] | None
    ) -> None:
        self._name, self._root, self._files, self._sources = name, root, files, sources
        self._peaks: dict[bool, Peaks] | None = None
        self._peaks_lock, self._pillow_lock = threading.Lock(), threading.Lock()

    def read(self, index: int) -> Decoded:
        source, file = self._source(index), self._files[index]
        if isinstance(source, Image.Image):
            with self._pillow_lock:  # one image may be listed twice, and loads when it is first used
                image = decode(source, file)
        else:
            try:
                image = decode(source, file if file == self._name else f"{self._name}/{file}")
            except UnshiftError as error:
                if self._is_cut_off(source):
                    raise FolderError(
                        f"The images in {self._name} are out of reach; if their drive dropped out, "
                        f"run again once it is back. {error}"
                    ) from error
                raise
        return replace(image, folder_peaks=self._folder_peaks) if isinstance(image, DeepImage) else image

    def read_rgb(self, index: int) -> Decoded:
        image = self.read(index)
        if isinstance(image, DeepImage) or image.shape[2] == 3:
            return image
        return LargeImage(image.picture.convert("RGB")) if isinstance(image, LargeImage) else image.repeat(3, axis=2)

    def content_key(self, index: int) -> int:
        source = self._source(index)
        if not isinstance(source, Image.Image):
            return file_key(source)
        with self._pillow_lock:
            try:
                path = file_behind(source)
                return file_key(path) if path else pixel_key(decode(source, self._files[index]))
            except (OSError, ValueError):
                return NO_CONTENT

    def file_size(self, index: int) -> int:
        source = self._source(index)
        try:
            with self._pillow_lock:
                path = file_behind(source) if isinstance(source, Image.Image) else source
            return os.path.getsize(path) if path else 0
        except (OSError, ValueError):
            return 0

    def _source(self, index: int) -> ImageSource:
        return self._sources[index] if self._sources else os.path.join(self._root or "", self._files[index])

    def _is_cut_off(self, path: PathLike) -> bool:
        """Whether the file is lost along with the folder that it was found in, or with the other files."""
        if len(self._files) < 2 or _opens(path):
            return False
        if not self._sources and not os.path.isdir(Path(path).parent):
            return True
        others = map(self._source, range(0, len(self._files), max(1, len(self._files) // _FILES_PROBED)))
        return not any(isinstance(other, Image.Image) or _opens(other) for other in others)

    def _folder_peaks(self, is_float: bool) -> Peaks:
        with self._peaks_lock:
            if self._peaks is None:
                self._peaks = self._sampled_peaks()
        return self._peaks[is_float]

    def _sampled_peaks(self) -> dict[bool, Peaks]:
        """How bright the files without a declared range get: those of integers, and those of floats."""
        images = ImageSet(
            self._name, len(self._files), self.read, content_key=self.content_key, file_size=self.file_size
        )
        images = images.subset([at for at, file in enumerate(self._files) if not file.lower().endswith(_NEVER_DEEP)])
        peaks: dict[bool, dict[str, float]] = {False: {}, True: {}}
        for index in images.sample(_RANGE_SAMPLE):
            try:
                image = images.read(index)
            except FolderError:
                raise
            except UnshiftError:
                continue
            if isinstance(image, DeepImage):
                peaks[image.is_float][image.name] = image.peak
        return {**peaks}


def _opens(path: PathLike) -> bool:
    try:
        if not Path(path).is_file():  # a pipe would never answer
            return False
        with Path(path).open("rb") as file:
            file.read(1)
    except OSError:
        return False
    return True
