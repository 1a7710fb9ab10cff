"""The one shape that every source of images takes."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unshift.data.pixels import Decoded, DeepImage, to_levels
from unshift.data.sampling import evenly_spaced
from unshift.errors import UnshiftError
from unshift.files import PathLike

Indices = Sequence[int] | NDArray[np.integer]

NO_CONTENT = 0  # the key of whatever cannot be opened
_BLOCK_BYTES = 2**16
_MOST_HASHED = 2000  # of a folder, to sample it. A larger one is ranked by its files' sizes first.


@dataclass(frozen=True)
class ImageSet:
    """Images that are read one at a time, from any thread. `Preprocessing.fit` and `to_bytes` take what is read."""

    name: str  # for messages and reports, so never an absolute path
    count: int
    read: Callable[[int], Decoded]
    labels: NDArray[np.int64] | None = None  # a class an image, or (images, classes) of 0 and 1
    classes: Sequence[str] | None = None  # the name of each label
    files: Sequence[str] | None = None  # each image's path inside its folder, where it has one
    root: Path | None = None  # that folder
    listed: Sequence[str] | None = None  # each path as the user wrote it, if the images came as a list
    content_key: Callable[[int], int] | None = None  # `key` as a number, where it needs no decoding
    assumed_classes: Sequence[str] | None = None  # each output's class, where a model without names left it to a guess
    file_size: Callable[[int], int] | None = None  # in bytes, or 0 where no file holds the image
    preview: Callable[[int], Decoded] | None = None  # see `keeping_previews`

    def __len__(self) -> int:
        return self.count

    def subset(self, indices: Indices) -> "ImageSet":
        key, size, preview = self.content_key, self.file_size, self.preview
        return replace(
            self,
            count=len(indices),
            read=lambda at: self.read(int(indices[at])),
            labels=None if self.labels is None else self.labels[np.asarray(indices, dtype=np.int64)],
            files=None if self.files is None else [self.files[index] for index in indices],
            listed=None if self.listed is None else [self.listed[index] for index in indices],
            content_key=None if key is None else lambda at: key(int(indices[at])),
            file_size=None if size is None else lambda at: size(int(indices[at])),
            preview=None if preview is None else lambda at: preview(int(indices[at])),
        )

    def unlabelled(self) -> "ImageSet":
        return replace(self, labels=None, classes=None, assumed_classes=None)

    def file(self, index: int) -> str:
        """The image's path inside its folder, or its index if it has none."""
        return self.files[index] if self.files else str(index)

    def spread(self, limit: int | None) -> "ImageSet":
        """At most `limit` images, evenly spaced: the first ones of a sorted folder would all be of one class."""
        if limit is None or limit >= len(self):
            return self
        return self.subset(evenly_spaced(len(self), limit))

    def key(self, index: int) -> str:
        """The picture's identity, in hex: the SHA-256 of its whole file, or of its pixels if no file holds them.

        Whatever keeps or reuses a result for a picture goes by this, and never by its name.
        """
        return f"{(self.content_key or self._pixel_key)(int(index)):064x}"

    def remembering_keys(self) -> "ImageSet":
        """The same images, each hashed only once: for the length of one run, as files may change between runs."""
        return replace(self, content_key=cache(self.content_key or self._pixel_key))

    def sample(self, count: int) -> NDArray[np.int64]:
        """The indices of at most `count` images. Content alone decides which, and in what order; names do not.

        They are evenly spaced in a ranking by size and then by key, so only the files of a chosen size are opened.
        They come in the order of their keys, so the first few are a random sample too.
        """
        sizes, keys = np.zeros(len(self), np.int64), np.zeros(len(self), np.uint64)
        places = evenly_spaced(len(self), count)
        if self.file_size and len(self) > _MOST_HASHED:
            sizes[:] = [self.file_size(index) for index in range(len(self))]
        for index in np.flatnonzero(np.isin(sizes, np.sort(sizes)[places])).tolist():
            keys[index] = int(self.key(index)[-16:], 16)
        chosen = np.lexsort((keys, sizes))[places]
        return chosen[np.argsort(keys[chosen], kind="stable")]

    def _pixel_key(self, index: int) -> int:
        try:
            return pixel_key(self.read(index))
        except UnshiftError:
            return NO_CONTENT


def hashed(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest())


def file_key(path: PathLike) -> int:
    try:
        if not os.path.isfile(path):  # a pipe would never end
            return NO_CONTENT
        # Not `hashlib.file_digest`, which takes longer to clear its buffer than to hash a small photo.
        total = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:
            while block := file.read(_BLOCK_BYTES):
                total.update(block)
        return int.from_bytes(total.digest())
    except OSError:
        return NO_CONTENT


def pixel_key(image: Decoded) -> int:
    if not isinstance(image, DeepImage):
        pixels = to_levels(image)
        return hashed(f"{pixels.dtype.str}{pixels.shape}".encode() + pixels.tobytes())
    alpha = None if image.alpha is None else pixel_key(image.alpha)
    meaning = image.premultiplied, image.white_is_zero, image.declared_max, image.likely_max
    return hashed(repr((pixel_key(image.values), alpha, meaning)).encode())
