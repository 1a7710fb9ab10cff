"""A uniform sample of a stream whose length is not known."""

from typing import Generic, TypeVar

from numpy.random import Generator

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    def __init__(self, rng: Generator) -> None:
        self.kept: list[Item] = []
        self.seen = 0
        self._rng = rng

    def offer(self, item: Item, room: int) -> None:
        """Keep at most `room` items, each of those seen with the same chance."""
        self.seen += 1
        if len(self.kept) < room:
            self.kept.append(item)
        elif (slot := self._rng.integers(self.seen)) < room:
            self.kept[slot] = item
