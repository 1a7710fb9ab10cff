"""The one shape that every source of images takes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unshift.data.pixels import Decoded, DeepImage
from unshift.errors import UnshiftError

Indices = Sequence[int] | NDArray[np.integer]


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
    content_key: Callable[[int], int] | None = None  # a hash that needs no decoding
    assumed_classes: Sequence[str] | None = None  # each output's class, where a model without names left it to a guess

    def __len__(self) -> int:
        return self.count

    def subset(self, indices: Indices) -> "ImageSet":
        key = self.content_key
        return replace(
            self,
            count=len(indices),
            read=lambda at: self.read(int(indices[at])),
            labels=None if self.labels is None else self.labels[np.asarray(indices, dtype=np.int64)],
            files=None if self.files is None else [self.files[index] for index in indices],
            listed=None if self.listed is None else [self.listed[index] for index in indices],
            content_key=None if key is None else lambda at: key(int(indices[at])),
        )

    def unlabelled(self) -> "ImageSet":
        return replace(self, labels=None, classes=None, assumed_classes=None)

    def spread(self, limit: int | None) -> "ImageSet":
        """At most `limit` images, evenly spaced: the first ones of a sorted folder would all be of one class."""
        if limit is None or limit >= len(self):
            return self
        return self.subset([step * len(self) // limit for step in range(limit)])

    def sample(self, count: int) -> NDArray[np.int64]:
        """The indices of at most `count` images. Content alone decides which, and in what order; names do not."""
        keys = np.fromiter(map(self.content_key or self._pixel_key, range(len(self))), np.uint64, len(self))
        count = min(count, len(self))
        return np.argsort(keys, kind="stable")[np.arange(count) * len(self) // max(count, 1)]

    def _pixel_key(self, index: int) -> int:
        try:
            image = self.read(index)
        except UnshiftError:
            return 0
        return hashed((image.values if isinstance(image, DeepImage) else image).tobytes())


def hashed(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
