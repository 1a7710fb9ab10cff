"""The one shape that every corrupted set takes."""

from collections.abc import Mapping
from dataclasses import dataclass

from unshift.data.imageset import ImageSet

Part = tuple[str, int | None]  # a corruption's name, and its severity

OFFICIAL = "the official files, going by their layout and size"
NOT_FULL_SIZE = "in the official layout but not of its size: a subset, or generated"


@dataclass(frozen=True)
class CorruptedSet:
    name: str
    suite: str
    origin: str  # where the images came from, in words for a report
    parts: Mapping[Part, ImageSet]  # in the suite's order
    clean: ImageSet | None = None  # the same images uncorrupted, where the set has them

    @property
    def official(self) -> bool:
        return self.origin == OFFICIAL


def part_name(part: Part) -> str:
    """`fog/3`, or `fog` in a suite without severities. It is also the part's folder."""
    name, severity = part
    return name if severity is None else f"{name}/{severity}"
