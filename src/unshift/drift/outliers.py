"""The images of no class, as `check` finds them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.drift.part import Part, judged
from unshift.drift.reference import Reference
from unshift.evidence.evidence import Evidence
from unshift.evidence.gathering import labels_of
from unshift.evidence.outliers import find_outliers
from unshift.evidence.scan import FEWEST_IMAGES, Scan
from unshift.models.task import Task


def search_outliers(
    scan: Scan,
    unaided: Evidence,
    first: Evidence,
    known: Mapping[int, int],
    blank: Tensor,
    whole: Callable[[], Evidence],
) -> tuple[Tensor, Evidence]:
    """A mask of the scan's rows, and the evidence to go on with.

    The teacher has seen only the `first` rows. If it finds outliers there, it is shown the `whole` scan.
    """
    labels, seen = labels_of(scan, known), len(first)
    if seen == len(scan):
        return find_outliers(first, labels, blank), first
    found, anyway = find_outliers(first, labels, blank[:seen]), find_outliers(unaided, labels, blank)
    if (found & ~anyway[:seen]).any():
        return find_outliers(evidence := whole(), labels, blank), evidence
    return torch.cat([found, anyway[seen:]]), first


def apart_from(
    outliers: Sequence[int], whole: Part, images: ImageSet, sample: Scan, reference: Reference, task: Task
) -> Part:
    """The same verdict. If the other images have drifted too, it describes and shows those, which junk would hide."""
    rest = sample[~torch.isin(sample.indices, torch.tensor(outliers))]
    if not whole.drifted or len(rest) < FEWEST_IMAGES:
        return whole
    own = judged(images, rest, reference, reference.baseline.compare(rest, task), task)
    if not own.drifted:
        return whole
    changes = whole.changes if whole.changes.dead else own.changes
    return replace(whole, changes=changes, examples=own.examples, nearest=own.nearest)
