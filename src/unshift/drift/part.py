"""The verdict on one set of images: a whole folder, or one of its subfolders."""

import datetime
import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.drift.changes import Changes, describe_changes
from unshift.drift.comparison import Comparison
from unshift.drift.reference import Reference
from unshift.evidence.duplicates import firsts
from unshift.evidence.scan import Scan
from unshift.models.task import Task

_EXAMPLES = 8
_TESTS = 5  # features, statistics, unusual images, confidence and a minority


class Signal(NamedTuple):
    """What a history takes from one run."""

    p_value: float  # of all tests together; 1 if no effect is large enough to matter
    change: float  # in units of the least that matters

    @staticmethod
    def of(found: Comparison) -> "Signal":
        smallest = min(found.p_values.values(), default=1.0)
        return Signal(min(1.0, _TESTS * smallest), found.change)


@dataclass(frozen=True)
class Part:
    """`name`, `count`, `drifted` and `since` are the interface."""

    name: str
    count: int
    drifted: bool | None = None  # None if it could not be judged
    since: datetime.date | None = None  # by a history
    folder: str = field(default="", repr=False)  # what its images' paths start with
    changes: Changes = field(default=Changes([], False), repr=False)  # how it differs, even if too little for drift
    signal: Signal | None = field(default=None, repr=False)
    content: str = field(default="", repr=False)  # a digest of the pictures that were read
    examples: Scan | None = field(default=None, repr=False)  # the most changed, one of each scene
    nearest: Tensor | None = field(default=None, repr=False)  # the reference's row for each of those

    @property
    def words(self) -> list[str]:
        return self.changes.words if self.drifted else []


def judged(images: ImageSet, scan: Scan, reference: Reference, found: Comparison, task: Task) -> Part:
    """Of the images in `scan`, under the name of them all."""
    changes, scores = describe_changes(scan, reference.baseline, found, task), found.novelty
    if found.dead:
        scores = scores.masked_fill(found.dead.frames, scores.max() + 1)
    order = scores.argsort(descending=True, stable=True)
    rows = order[firsts(found.groups[order])[:_EXAMPLES]]
    drifted, keys = found.verdict, sorted(map(images.key, scan.indices.tolist()))
    return Part(
        images.name,
        len(images),
        drifted,
        changes=changes,
        signal=None if drifted is None else Signal.of(found),
        content=hashlib.sha256("".join(keys).encode()).hexdigest()[:16],
        examples=scan[rows].without_thumbnails(),
        nearest=found.nearest[rows],
    )
