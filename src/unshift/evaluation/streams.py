"""The order in which an evaluation's images reach the methods."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unshift.data.datasets.parts import CorruptedSet, Part, part_name
from unshift.data.imageset import ImageSet, hashed
from unshift.data.pixels import Decoded
from unshift.errors import UnshiftError, unknown_name

GIVEN_STREAM = "the images as given"
GIVEN: Part = (GIVEN_STREAM, None)
RESETS = {
    "sorted": "before the images as given, and before each corruption and severity",
    "mixed": "before the images as given, and once before all corruptions shuffled together",
}


class Stream(NamedTuple):
    """A run of images between two resets of a stream method. To npc's check it is a folder."""

    name: str
    numbers: NDArray[np.int64]  # shuffled, since a folder's own order is one class at a time
    folder: ImageSet


class Streams:
    """All parts of a set, numbered end to end, and cut into streams.

    `folder` is what `predict` would be given, if the images as given are only some of it.
    """

    def __init__(self, data: CorruptedSet, order: str, seed: int, folder: ImageSet | None = None) -> None:
        if order not in RESETS:
            raise unknown_name("order", order, RESETS)
        self.order, self._seed, self._folder = order, seed, folder
        self.parts = ({} if data.clean is None else {GIVEN: data.clean}) | dict(data.parts)
        self._sets = list(self.parts.values())
        self._starts = [0, *accumulate(map(len, self._sets))]
        self.spans = {part: slice(*self._starts[place : place + 2]) for place, part in enumerate(self.parts)}
        self.labels = [images.labels for images in self._sets if images.labels is not None and len(images)]
        if len(self.labels) < len(self._sets):
            raise UnshiftError(f"{data.name} has no labelled images, and evaluation needs them.")
        self.first = self._sets[0]  # its numbers are its own indices
        self.multilabel = self.labels[0].ndim == 2
        self.images = ImageSet(data.name, self._starts[-1], self._read, content_key=key_by_place)

    def __iter__(self) -> Iterator[Stream]:
        streams = {part_name(part): (span, self.parts[part]) for part, span in self.spans.items()}
        given = {GIVEN_STREAM: (self.spans[GIVEN], self._folder or self.first)} if GIVEN in self.spans else {}
        if self.order == "mixed" and len(streams) > len(given) + 1:
            span = slice(self._starts[len(given)], self._starts[-1])
            streams = {"the mixed corruptions": (span, self.images.subset(range(span.start, span.stop)))}
        for name, (span, folder) in (given | streams | given).items():
            order = np.random.default_rng([self._seed, 1]).permutation(span.stop - span.start)
            yield Stream(name, span.start + order, folder)

    def places_of(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """The place of each image's part among the parts."""
        return np.searchsorted(self._starts, numbers, side="right") - 1

    def labels_of(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        pairs = zip(self.places_of(numbers), numbers, strict=True)
        return np.array([self.labels[place][number - self._starts[place]] for place, number in pairs], dtype=np.int64)

    def photos(self) -> dict[Part, NDArray[np.int32]]:
        """For each image, a number that it shares with the other corruptions of the same photo."""
        numbers: dict[object, int] = {}
        found: dict[Part, NDArray[np.int32]] = {}
        for (part, images), labels in zip(self.parts.items(), self.labels, strict=True):
            # A sample may hold other photos at the same place; where the labels differ, it certainly does.
            classes = labels.argmax(1) if self.multilabel else labels
            keys = zip(images.files or range(len(images)), classes.tolist(), strict=True)
            found[part] = np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int32)
        return found

    def _read(self, number: int) -> Decoded:
        place = bisect_right(self._starts, number) - 1
        return self._sets[place].read(number - self._starts[place])


def key_by_place(index: int) -> int:
    """A `content_key` for images whose order is fixed, and which would have to be corrupted to be hashed."""
    return hashed(index.to_bytes(8))
