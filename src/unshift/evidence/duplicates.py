"""Near-duplicates, such as a video's frames. They are one piece of evidence, however many there are."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from unshift.evidence.graph import group_duplicates
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan

_USUAL_VARIANCE = 0.2  # of different images, as a share of their mean's squared length


def find_groups(scan: Scan, usual: tuple[float, float] = (0.0, 0.0)) -> Tensor:
    """A group number for each image.

    Images are alike compared with how much images vary. A folder of one scene cannot show that, so `usual` gives the
    `variances` of a set that can.
    """
    features, thumbnails = (_directions(*each) for each in zip((scan.features, scan.thumbnails), usual, strict=True))
    return group_duplicates(features, thumbnails)


def tightened(groups: Tensor, scan: Scan, usual: tuple[float, float]) -> Tensor:
    """Images far from their folder's mean all correlate, so near-duplicates must also lie as close as usual ones do."""
    close, limits = groups[:, None] == groups, (RULES.duplicate_features, RULES.duplicate_thumbnails)
    for values, variance, limit in zip((scan.features, scan.thumbnails), usual, limits, strict=True):
        close &= torch.cdist(values, values).square() <= 2 * (1 - limit) * variance
    return close.fill_diagonal_(True).int().argmax(1).unique(return_inverse=True)[1]


def find_copies(scan: Scan) -> Tensor:
    """A group number for each image, which only its exact copies share."""
    return torch.cat([scan.thumbnails, scan.traits], 1).round(decimals=5).unique(dim=0, return_inverse=True)[1]


def variances(scan: Scan) -> tuple[float, float]:
    return scan.features.var(0).sum().item(), scan.thumbnails.var(0).sum().item()


def guessed_variances(scan: Scan) -> tuple[float, float]:
    """For a folder without a reference."""
    features, thumbnails = (each.mean(0).square().sum().item() for each in (scan.features, scan.thumbnails))
    return _USUAL_VARIANCE * features, _USUAL_VARIANCE * thumbnails


def firsts(groups: Tensor) -> Tensor:
    """The first row of each group, in order."""
    rows = torch.arange(len(groups))
    found = torch.full((int(groups.max()) + 1,), len(groups))
    return found.scatter_reduce(0, groups, rows, "amin").sort().values


def to_nearest_other(values: Tensor) -> Tensor:
    return torch.cdist(values, values).fill_diagonal_(torch.inf).amin(1)


def _directions(values: Tensor, usual: float) -> Tensor:
    lacking = max(usual - values.var(0).sum().item(), 1e-8)
    return normalize(pad(values - values.mean(0), (0, 1), value=lacking**0.5), dim=1)
