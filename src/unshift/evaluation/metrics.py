"""Top-1 and balanced accuracy, macro F1, a paired confidence interval for a gain, and mCE."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.95

# AlexNet's top-1 error on ImageNet-C, averaged over the five severities (Hendrycks and Dietterich, 2019).
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
    "speckle_noise": 0.845388,
    "gaussian_blur": 0.787108,
    "spatter": 0.717512,
    "saturate": 0.658248,
}


@dataclass(frozen=True)
class Score:
    """In percent, and in points over the plain model."""

    top1: float  # with several labels an image, the share of images with every label right
    gain: float
    low: float  # the ends of the gain's confidence interval
    high: float
    balanced: float = math.nan  # see `class_means`
    f1: float = math.nan

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"


def paired_score(right: NDArray[np.bool_], plain_right: NDArray[np.bool_], photos: NDArray[np.integer]) -> Score:
    """A method against the plain model on the same images. Images with one number in `photos` are not independent.

    The variance is the cluster-robust one, over photos. As in Bonett and Price's interval for paired proportions, one
    win and one loss are added first, so that a few images that all agree do not give an interval of no width.
    """
    wins = right.astype(np.int8) - plain_right
    sizes = np.bincount(photos)
    sums = np.append(np.bincount(photos, wins)[sizes > 0], [1, -1])
    sizes = np.append(sizes[sizes > 0], [1, 1])
    count, centre = len(sizes), sums.sum() / sizes.sum()
    error = math.sqrt(count / (count - 1) * np.square(sums - centre * sizes).sum()) / sizes.sum()
    freedom = count - 3  # one less than the real photos; a single one says nothing about their spread
    reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error if freedom else math.inf
    gain = wins.mean()
    low, high = min(gain, max(centre - reach, -1)), max(gain, min(centre + reach, 1))
    return Score(*(100 * float(share) for share in (right.mean(), gain, low, high)))


def class_means(counts: NDArray[np.integer], images: int, multilabel: bool) -> dict[str, float]:
    """Balanced accuracy and macro F1 in percent, over the classes that have images.

    `counts` is (3, classes): the images that have each class, that were given it, and both. Balanced accuracy is the
    mean recall. With several labels an image, each label's "yes" and "no" count as classes.
    """
    has, said, both = counts
    hits, sizes = both, has
    if multilabel:
        hits, sizes = np.append(both, images - has - said + both), np.append(has, images - has)
    f1 = 2 * both[has > 0] / (has + said)[has > 0]
    balanced = np.mean(hits[sizes > 0] / sizes[sizes > 0])
    return {"balanced": 100 * float(balanced), "f1": 100 * float(f1.mean()) if len(f1) else 0.0}


def mce(errors: Mapping[tuple[str, int | None], float], corruptions: Sequence[str]) -> float | None:
    """The mean corruption error from top-1 errors in 0..1, or None unless each corruption has all five severities."""
    ratios = []
    for name in corruptions:
        if any((name, severity) not in errors for severity in range(1, 6)):
            return None
        ratios.append(sum(errors[name, severity] for severity in range(1, 6)) / 5 / ALEXNET_ERRORS[name])
    return 100 * sum(ratios) / len(ratios)
