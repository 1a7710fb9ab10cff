"""The images of no class, as `check` finds them."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from unshift.evidence.evidence import Evidence
from unshift.evidence.gathering import labels_of
from unshift.evidence.outliers import find_outliers
from unshift.evidence.scan import Scan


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
