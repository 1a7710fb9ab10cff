"""The order in which an evaluation's images reach the methods."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from unshift.data.datasets.parts import CorruptedSet, Part, part_name
from unshift.data.imageset import ImageSet
from unshift.data.preprocessing import Pixels
from unshift.errors import UnshiftError, unknown_name

CLEAN: Part = ("clean", None)
RESETS = {
    "sorted": "Tent is reset before the clean images and before each corruption and severity",
    "mixed": "Tent is reset before the clean images, and once before all corruptions shuffled together",
}


class Streams:
    """All parts of a set, numbered end to end, and cut into streams: runs of images between two resets of Tent."""

    def __init__(self, data: CorruptedSet, order: str, seed: int) -> None:
        if order not in RESETS:
            raise unknown_name("order", order, RESETS)
        self.order, self._seed = order, seed
        self.parts = ({} if data.clean is None else {CLEAN: data.clean}) | dict(data.parts)
        self._sets = list(self.parts.values())
        self._starts = [0, *accumulate(map(len, self._sets))]
        self.spans = {part: slice(*self._starts[place : place + 2]) for place, part in enumerate(self.parts)}
        labels = [images.labels for images in self._sets if images.labels is not None and len(images)]
        if len(labels) < len(self._sets):
            raise UnshiftError(f"{data.name} has no labelled images, and evaluation needs them.")
        self.labels = np.concatenate(labels, dtype=np.int32, casting="same_kind")
        self.images = ImageSet(data.name, len(self.labels), self._read)

    def __iter__(self) -> Iterator[tuple[str, NDArray[np.int64]]]:
        """Each stream's name and image numbers. It is shuffled, since a folder's own order is one class at a time."""
        spans = {part_name(part): span for part, span in self.spans.items()}
        if self.order == "mixed" and len(spans) > 1:
            clean = {part_name(CLEAN): self.spans[CLEAN]} if CLEAN in self.spans else {}
            spans = clean | {"the mixed corruptions": slice(self._starts[len(clean)], self._starts[-1])}
        for name, span in spans.items():
            yield name, span.start + np.random.default_rng([self._seed, 1]).permutation(span.stop - span.start)

    def photos(self) -> dict[Part, NDArray[np.int32]]:
        """For each image, a number that it shares with the other corruptions of the same photo."""
        numbers: dict[object, int] = {}
        found: dict[Part, NDArray[np.int32]] = {}
        for part, images in self.parts.items():
            # A sample may hold other photos at the same place; where the labels differ, it certainly does.
            keys = zip(images.files or range(len(images)), self.labels[self.spans[part]].tolist(), strict=True)
            found[part] = np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int32)
        return found

    def _read(self, number: int) -> Pixels:
        place = bisect_right(self._starts, number) - 1
        return self._sets[place].read(number - self._starts[place])
