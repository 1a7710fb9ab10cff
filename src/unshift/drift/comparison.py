"""The verdict: whether images differ from the reference by more than chance, and by enough to matter."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from sklearn.cluster import kmeans_plusplus
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from unshift.drift.two_sample import Effect, mean_difference, mix_distance, mixture_distance, unusual_share
from unshift.evidence.duplicates import find_copies, find_groups, firsts, variances
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan
from unshift.evidence.traits import TRAITS
from unshift.models.task import Task
from unshift.npc.shift_score import FLOOR, Detector, fit_detector

LEAST_SIZES = dict(
    zip(("features", "statistics", "unusual", "confidence", "class_mix"), RULES.least_effects, strict=True)
)
FEWEST_DISTINCT = 10  # images in a reference

_FEWEST_IN_STRATUM = 5
_IMAGES_A_CLUSTER = 20
_FOLDS = 5


@dataclass(frozen=True)
class Comparison:
    effects: dict[str, Effect]  # by the keys of `LEAST_SIZES`
    groups: Tensor  # of the images' near-duplicates
    weights: Tensor  # for the reference's rows: its mix of classes that is most like the images
    novelty: Tensor  # of each image: the distance to its nearest reference image, in units of the usual one
    nearest: Tensor  # the row of the reference image that it resembles most
    unusual: Tensor  # whether the image's statistics are odder than 99% of the reference's

    def passes(self, test: str, share: float = 1.0) -> bool:
        return self.effects[test].p_value <= RULES.level and self.effects[test].size >= share * LEAST_SIZES[test]

    @property
    def reasons(self) -> list[str]:
        """The tests that show a change in the images."""
        found = [test for test in ("features", "statistics", "unusual") if self.passes(test)]
        # A model is surer of its training images than of any others, so confidence needs the features' support.
        return found + ["confidence"] * (self.passes("confidence") and self.passes("features", 0.8))

    @property
    def distance(self) -> float:
        return math.hypot(self.effects["features"].size, self.effects["statistics"].size)

    @property
    def drifted(self) -> bool:
        return bool(self.reasons)


@dataclass(frozen=True)
class Baseline:
    """What the tests need of a reference: one of each group of its near-duplicates, and how much it varies."""

    scan: Scan
    variances: tuple[float, float] | None  # None if its images are all near-duplicates of a few
    mix: Tensor  # how often the model answers with each class

    @staticmethod
    def of(scan: Scan, task: Task) -> "Baseline":
        mix, rows = ticks(scan, task).mean(0), firsts(find_groups(scan))
        if len(rows) < FEWEST_DISTINCT:  # a few products under a fixed camera: to be alike is what these images do
            return Baseline(scan[firsts(find_copies(scan))], None, mix)
        return Baseline(scan[rows], variances(scan), mix)

    def groups(self, images: Scan) -> Tensor:
        """Of near-duplicates, by the reference's measure."""
        return find_copies(images) if self.variances is None else find_groups(images, self.variances)

    def compare(self, images: Scan, task: Task) -> Comparison:
        reference, groups = self.scan, self.groups(images)
        distinct, strata = firsts(groups), _strata(reference, task)
        features, weights = mixture_distance(reference.features, strata, images.features[distinct])
        scale = reference.statistics.std(0) + FLOOR
        usual, statistics = reference.statistics / scale, images.statistics / scale
        usual_oddness, oddness = self._held_out_oddness, _oddness(images.statistics, self._detector)
        effects = {
            "features": features,
            "statistics": mixture_distance(usual, strata, statistics[distinct])[0],
            "unusual": unusual_share(usual_oddness, oddness, groups),
            "confidence": mean_difference(
                task.confidence(reference.logits), weights, task.confidence(images.logits[distinct])
            ),
            "class_mix": mix_distance(ticks(reference, task), ticks(images[distinct], task)),
        }
        # Frames count once, so a small reference cannot show that they are unusual. Blank ones need no test.
        blank = _is_blank(images).float().mean().item()
        if blank >= LEAST_SIZES["unusual"] and not _is_blank(reference).any():
            effects["unusual"] = Effect(max(blank, effects["unusual"].size), 0.0)
        # Leaving out near-duplicates thins some classes more than others, so the whole mix must have moved too.
        moved = (ticks(images, task).mean(0) - self.mix).abs().sum() / 2
        effects["class_mix"] = effects["class_mix"]._replace(size=min(effects["class_mix"].size, moved.item()))
        distances, centre = torch.cdist(images.features, reference.features).amin(1), reference.features.mean(0)
        # By direction: a shift shrinks features, and one bland reference image would be closest to them all.
        nearest = ((images.features - centre) @ normalize(reference.features - centre).T).argmax(1)
        novelty = distances / _to_nearest_other(reference.features).median().clamp_min(1e-6)
        novelty = novelty + oddness / usual_oddness.median().clamp_min(1e-6)
        return Comparison(effects, groups, weights, novelty / 2, nearest, oddness > usual_oddness.quantile(0.99))

    @cached_property
    def _detector(self) -> Detector:
        return fit_detector(self.scan.statistics)

    @cached_property
    def _held_out_oddness(self) -> Tensor:
        statistics, folds = self.scan.statistics, torch.arange(len(self.scan)) % _FOLDS
        return torch.cat(
            [_oddness(statistics[folds == fold], fit_detector(statistics[folds != fold])) for fold in range(_FOLDS)]
        )


def _is_blank(scan: Scan) -> Tensor:
    return scan.traits[:, TRAITS.index("white")] - scan.traits[:, TRAITS.index("black")] < 2 / 255


def _oddness(statistics: Tensor, detector: Detector) -> Tensor:
    """The Mahalanobis distance from the reference's image statistics."""
    return ((statistics - detector.centre) @ detector.whitening).norm(dim=1)


def ticks(scan: Scan, task: Task) -> Tensor:
    """The model's answers, as a row of 0 and 1 for each image."""
    answers = task.decide(scan.logits)
    return (answers if answers.ndim == 2 else one_hot(answers, scan.logits.shape[1])).float()


def _strata(reference: Scan, task: Task) -> Tensor:
    """The predicted classes, with the rare ones as one. Where most are rare, clusters of features stand in."""
    _, strata, counts = ticks(reference, task).unique(dim=0, return_inverse=True, return_counts=True)
    rare = counts[strata] < _FEWEST_IN_STRATUM
    if rare.float().mean() > 0.25:
        clusters = max(1, len(reference) // _IMAGES_A_CLUSTER)
        centres = torch.from_numpy(kmeans_plusplus(reference.features.numpy(), clusters, random_state=0)[0])
        strata = torch.cdist(reference.features, centres).argmin(1)
        rare = torch.bincount(strata)[strata] < _FEWEST_IN_STRATUM
    spare = -1 if rare.sum() >= _FEWEST_IN_STRATUM else int(strata.mode().values)
    return strata.masked_fill(rare, spare).unique(return_inverse=True)[1]


def _to_nearest_other(values: Tensor) -> Tensor:
    return torch.cdist(values, values).fill_diagonal_(torch.inf).amin(1)
