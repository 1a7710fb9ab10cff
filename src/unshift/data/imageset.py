"""The one shape that every source of images takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unshift.data.preprocessing import Pixels


@dataclass(frozen=True)
class ImageSet:
    """Images that are read one at a time, from any thread, as u8 arrays of (height, width, 1 or 3)."""

    name: str
    count: int
    read: Callable[[int], Pixels]
    labels: NDArray[np.int64] | None = None
    classes: Sequence[str] | None = None  # the name of each label
    files: Sequence[str] | None = None  # each image's path inside its folder, where it has one

    def __len__(self) -> int:
        return self.count

    def subset(self, indices: Sequence[int] | NDArray[np.integer]) -> "ImageSet":
        labels = None if self.labels is None else self.labels[np.asarray(indices, dtype=np.int64)]
        files = None if self.files is None else [self.files[index] for index in indices]
        return ImageSet(self.name, len(indices), lambda at: self.read(int(indices[at])), labels, self.classes, files)

    def spread(self, limit: int | None) -> "ImageSet":
        """At most `limit` images, evenly spaced: the first ones of a sorted folder would all be of one class."""
        if limit is None or limit >= len(self):
            return self
        return self.subset([step * len(self) // limit for step in range(limit)])
