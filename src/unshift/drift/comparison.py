"""The verdict: whether images differ from the reference by more than chance, and by enough to matter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unshift.drift.dead import Dead, find_dead
from unshift.drift.two_sample import Effect, Mixtures, mean_difference, mix_distance, unusual_limit, unusual_share
from unshift.evidence.duplicates import find_copies, find_groups, firsts, to_nearest_other, variances
from unshift.evidence.graph import directions
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan
from unshift.models.task import Task
from unshift.npc.shift_score import FLOOR, Detector, fit_detector

LEAST_SIZES = dict(
    zip(("features", "statistics", "unusual", "confidence", "class_mix"), RULES.least_effects, strict=True)
) | {"minority": RULES.least_minority}
FEWEST_DISTINCT = RULES.fewest_scenes

_FEWEST_IN_STRATUM = 5
_MOST_RARE = 0.25  # the share of the images that may be of classes with fewer
_IMAGES_A_CLUSTER = 20
_FOLDS = 5
_SUPPORT = 0.8  # of the least effect in the features


@dataclass(frozen=True)
class Comparison:
    effects: dict[str, Effect]  # by the keys of `LEAST_SIZES`
    groups: Tensor  # of the images' near-duplicates
    weights: Tensor  # for the reference's rows: its mix of classes that is most like the images
    novelty: Tensor  # of each image: the distance to its nearest reference image, in units of the usual one
    nearest: Tensor  # the row of the reference image that it resembles most
    unusual: Tensor  # whether the image's statistics are odder than 99% of the reference's
    dead: Dead | None
    level: float
    minority: Tensor | None = None  # whether each image is of one, if `with_minority` found any

    def passes(self, test: str) -> bool:
        return self.matters(test) and self.effects[test].p_value <= self.level

    def matters(self, test: str, share: float = 1.0) -> bool:
        return test in self.effects and self.effects[test].size >= share * LEAST_SIZES[test]

    @property
    def p_values(self) -> dict[str, float]:
        """Of the tests for drift whose effects are large enough to matter."""
        effects = self.effects
        found = {
            test: effects[test].p_value
            for test in ("features", "statistics", "unusual", "minority")
            if self.matters(test)
        }
        # A model is surer of its training images than of any others, so confidence needs the features' support.
        if self.matters("confidence") and self.matters("features", _SUPPORT):
            found["confidence"] = max(effects["confidence"].p_value, effects["features"].p_value)
        return found | ({"dead": 0.0} if self.dead else {})

    @property
    def reasons(self) -> list[str]:
        """The tests that show a change in the images."""
        return [test for test, p_value in self.p_values.items() if p_value <= self.level]

    @property
    def distance(self) -> float:
        return math.hypot(self.effects["features"].size, self.effects["statistics"].size)

    @property
    def change(self) -> float:
        """The larger of those two effects, in units of the least that matters."""
        return max(self.effects[test].size / LEAST_SIZES[test] for test in ("features", "statistics"))

    @property
    def distinct(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def drifted(self) -> bool:
        return bool(self.reasons)

    @property
    def verdict(self) -> bool | None:
        """As `drifted`, but None where there are too few scenes for a test to fire."""
        return self.drifted or (False if self.distinct >= FEWEST_DISTINCT else None)


@dataclass(frozen=True)
class Baseline:
    """What the tests need of a reference: one of each group of its near-duplicates, and how much it varies."""

    scan: Scan
    variances: tuple[float, float] | None  # None if its images are all near-duplicates of a few
    mix: Tensor  # how often the model answers with each class
    strata: Tensor  # a number for each row. Any mixture of these is no drift.
    of_parts: bool = False

    @staticmethod
    def of(scan: Scan, task: Task) -> "Baseline":
        rows = firsts(find_groups(scan))
        # A few products under a fixed camera: to be alike is what these images do.
        alike = len(rows) < FEWEST_DISTINCT
        kept = scan[firsts(find_copies(scan)) if alike else rows]
        return Baseline(kept, None if alike else variances(scan), ticks(scan, task).mean(0), strata_of(kept, task))

    def for_parts(self, subfolders: Sequence[str] = ()) -> "Baseline":
        """One class or one camera may fill a corner of the reference, so its own subfolders and clusters are strata."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(subfolders))}
        cells = self.strata
        if subfolders:
            cells = _without_rare(cells * len(numbers) + torch.tensor([numbers[name] for name in subfolders]))
        vectors, strata = self.vectors(self.scan), torch.zeros_like(cells)
        for cell in cells.unique():
            strata[cells == cell] = strata.max() + 1 + _clusters(vectors[cells == cell])
        return replace(self, strata=_without_rare(strata), of_parts=True)

    def covers(self, images: Scan, task: Task) -> bool:
        """Whether the images' classes are strata of their own. If not, another mix of them may pass for drift."""
        if task == "none":
            return False
        answers = torch.cat([ticks(self.scan, task), ticks(images, task)]).unique(dim=0, return_inverse=True)[1]
        both = answers.split([len(self.scan), len(images)])
        rare = torch.bincount(both[0], minlength=len(answers)) < _FEWEST_IN_STRATUM
        return all(rare[each].float().mean() <= _MOST_RARE for each in both)

    def groups(self, images: Scan) -> Tensor:
        """Of near-duplicates, by the reference's measure."""
        return find_copies(images) if self.variances is None else find_groups(images, self.variances)

    def vectors(self, images: Scan) -> Tensor:
        """Features and image statistics side by side, each with a variance of 1 in the reference."""
        pairs = zip(*((each.features, self._scaled(each.statistics)) for each in (self.scan, images)), strict=True)
        return torch.cat([(own - usual.mean(0)) / usual.std(0).norm().clamp_min(1e-6) for usual, own in pairs], 1)

    def oddness(self, images: Scan) -> Tensor:
        """Of the reference's rows, each judged without itself, and then of these images."""
        return torch.cat([self._held_out_oddness, _oddness(images.statistics, self._detector)])

    def compare(self, images: Scan, task: Task, *, level: float = RULES.level, brief: bool = False) -> Comparison:
        """If `brief`, it skips what the verdict does not need: the mix of classes, and p-values of small effects."""
        reference, groups = self.scan, self.groups(images)
        distinct, least = images[firsts(groups)], {test: brief * size for test, size in LEAST_SIZES.items()}
        features, weights = self._of_features.distance(distinct.features, _SUPPORT * least["features"])
        usual_oddness, oddness = self.oddness(images).split([len(reference), len(images)])
        effects = {
            "features": features,
            "statistics": self.statistics_effect(distinct.statistics, least["statistics"]),
            "unusual": unusual_share(usual_oddness, oddness, groups, least["unusual"]),
        }
        # A few scenes cannot make a share significant, and need not if they are nothing like the reference.
        if (oddness > RULES.far_out * usual_oddness.max()).float().mean() > 0.5:
            effects["unusual"] = effects["unusual"]._replace(p_value=0.0)
        if self.of_parts:  # the reference's oddest images may all be of this class
            expected = (weights @ (usual_oddness >= unusual_limit(usual_oddness)).float()).item()
            effects["unusual"] = effects["unusual"]._replace(size=max(0.0, effects["unusual"].size - 2 * expected))
        if task != "none":
            confidences = task.confidence(reference.logits), task.confidence(distinct.logits)
            effects["confidence"] = mean_difference(confidences[0], weights, confidences[1])
        if task != "none" and not brief:
            mix = mix_distance(ticks(reference, task), ticks(distinct, task))
            # Leaving out near-duplicates thins some classes more than others, so the whole mix must have moved too.
            moved = (ticks(images, task).mean(0) - self.mix).abs().sum() / 2
            effects["class_mix"] = mix._replace(size=min(mix.size, moved.item()))
        novelty = torch.cdist(images.features, reference.features).amin(1) / self._usual_gap
        novelty = (novelty + oddness / usual_oddness.median().clamp_min(1e-6)) / 2
        # By direction: a shift shrinks features, and one bland reference image would be closest to them all.
        nearest = ((images.features - reference.features.mean(0)) @ self._directions.T).argmax(1)
        dead = find_dead(images, reference, varied=self.variances is not None)
        return Comparison(
            effects, groups, weights, novelty, nearest, oddness > usual_oddness.quantile(0.99), dead, level
        )

    def statistics_effect(self, statistics: Tensor, least: float = 0.0) -> Effect:
        """The one test of the whole that needs no model."""
        return self._of_statistics.distance(self._scaled(statistics), least)[0]

    def _scaled(self, statistics: Tensor) -> Tensor:
        return statistics / (self.scan.statistics.std(0) + FLOOR)

    @cached_property
    def _of_features(self) -> Mixtures:
        return Mixtures(self.scan.features, self.strata)

    @cached_property
    def _of_statistics(self) -> Mixtures:
        return Mixtures(self._scaled(self.scan.statistics), self.strata)

    @cached_property
    def _usual_gap(self) -> Tensor:
        return to_nearest_other(self.scan.features).median().clamp_min(1e-6)

    @cached_property
    def _directions(self) -> Tensor:
        return directions(self.scan.features)

    @cached_property
    def _detector(self) -> Detector:
        return fit_detector(self.scan.statistics)

    @cached_property
    def _held_out_oddness(self) -> Tensor:
        statistics, folds = self.scan.statistics, torch.arange(len(self.scan)) % _FOLDS
        oddness = torch.zeros(len(folds))
        for fold in range(_FOLDS):
            oddness[folds == fold] = _oddness(statistics[folds == fold], fit_detector(statistics[folds != fold]))
        return oddness


def _oddness(statistics: Tensor, detector: Detector) -> Tensor:
    """The Mahalanobis distance from the reference's image statistics."""
    return ((statistics - detector.centre) @ detector.whitening).norm(dim=1)


def ticks(scan: Scan, task: Task) -> Tensor:
    """The model's answers, as a row of 0 and 1 for each image."""
    if task == "none":
        return scan.logits  # without a column
    answers = task.decide(scan.logits)
    return (answers if answers.ndim == 2 else one_hot(answers, scan.logits.shape[1])).float()


def strata_of(reference: Scan, task: Task) -> Tensor:
    """The predicted classes, with the rare ones as one. Where most are rare, clusters of features stand in."""
    if task != "none":
        _, strata, counts = ticks(reference, task).unique(dim=0, return_inverse=True, return_counts=True)
        if (counts[strata] < _FEWEST_IN_STRATUM).float().mean() <= _MOST_RARE:
            return _without_rare(strata)
    return _without_rare(_clusters(reference.features))


def _clusters(vectors: Tensor) -> Tensor:
    from sklearn.cluster import kmeans_plusplus  # slow to import

    count = max(1, len(vectors) // _IMAGES_A_CLUSTER)
    return torch.cdist(vectors, torch.from_numpy(kmeans_plusplus(vectors.numpy(), count, random_state=0)[0])).argmin(1)


def _without_rare(strata: Tensor) -> Tensor:
    rare = torch.bincount(strata)[strata] < _FEWEST_IN_STRATUM
    spare = -1 if rare.sum() >= _FEWEST_IN_STRATUM else int(strata.mode().values)
    return strata.masked_fill(rare, spare).unique(return_inverse=True)[1]
