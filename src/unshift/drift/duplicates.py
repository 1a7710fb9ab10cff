"""Near-duplicates, such as a video's frames. They are one piece of evidence, however many there are."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from unshift.drift.reading import Reading
from unshift.teacher.neighbours import group_duplicates

_USUAL_VARIANCE = 0.2  # of different images, as a share of their mean's squared length


def find_groups(reading: Reading, usual: tuple[float, float] = (0.0, 0.0)) -> Tensor:
    """A group number for each image.

    Images are alike compared with how much images vary. A folder of one scene cannot show that, so `usual` gives the
    `variances` of a set that can.
    """
    features, looks = (_directions(*each) for each in zip((reading.features, reading.looks), usual, strict=True))
    return group_duplicates(features, looks)


def find_copies(reading: Reading) -> Tensor:
    """A group number for each image, which only its exact copies share."""
    return torch.cat([reading.looks, reading.traits], 1).round(decimals=5).unique(dim=0, return_inverse=True)[1]


def variances(reading: Reading) -> tuple[float, float]:
    return reading.features.var(0).sum().item(), reading.looks.var(0).sum().item()


def guessed_variances(reading: Reading) -> tuple[float, float]:
    """For a folder without a reference."""
    features, looks = (each.mean(0).square().sum().item() for each in (reading.features, reading.looks))
    return _USUAL_VARIANCE * features, _USUAL_VARIANCE * looks


def firsts(groups: Tensor) -> Tensor:
    """The first row of each group, in order."""
    rows = torch.arange(len(groups))
    found = torch.full((int(groups.max()) + 1,), len(groups))
    return found.scatter_reduce(0, groups, rows, "amin").sort().values


def _directions(values: Tensor, usual: float) -> Tensor:
    lacking = max(usual - values.var(0).sum().item(), 1e-8)
    return normalize(pad(values - values.mean(0), (0, 1), value=lacking**0.5), dim=1)
