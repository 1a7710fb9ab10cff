"""What the labels so far show, and what to ask next. All is arrays, so a simulated user can answer too."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unshift.evidence.accuracy import Accuracy, Folder, estimate_accuracy
from unshift.evidence.asking import most_telling
from unshift.evidence.belief import Belief
from unshift.evidence.evidence import Evidence, Labels
from unshift.evidence.outliers import believe_without, find_outliers
from unshift.evidence.reshaping import NO_CLASS
from unshift.evidence.rules import RULES

ROUND = 12  # images: one screen
_RANDOM, _MOST_OUTLIERS = 3, 2


class Question(NamedTuple):
    row: int
    suggestion: int | None  # a class or `NO_CLASS`. None if the image was drawn at random.


@dataclass(frozen=True)
class Standing:
    labels: Labels
    outliers: Tensor
    belief: Belief  # about the other images

    @staticmethod
    def of(evidence: Evidence, labels: Labels, blank: Tensor) -> "Standing":
        outliers = find_outliers(evidence, labels, blank)
        return Standing(labels, outliers, believe_without(evidence, labels, outliers))

    @cached_property
    def guesses(self) -> Tensor:
        """Each image's class, or `NO_CLASS`."""
        return torch.full((len(self.outliers),), NO_CLASS).masked_scatter(~self.outliers, self.belief.pseudo_labels)

    def accuracy(self, images: int) -> Accuracy | None:
        """The model's, on those of the folder's `images` that are of a class."""
        evidence, labelled = self.belief.evidence, len(self.belief.labels.rows)
        folder = Folder(labelled, max(0, round(images * len(evidence) / len(self.outliers)) - labelled))
        return estimate_accuracy(self.belief, evidence.logits.argmax(1), None if evidence.learnt.any() else folder)

    def has_settled(self, before: "Standing") -> bool:
        """Whether the labels since `before` have left nearly all other guesses as they were."""
        count, changed = len(self.labels.rows), self.guesses != before.guesses
        if count < max(RULES.labels_to_ask(self.belief.evidence.classes), len(before.labels.rows) + ROUND // 2):
            return False
        changed[self.labels.rows] = False
        return bool(changed.sum() <= RULES.settled * (len(changed) - count))

    def next_round(self, passed: Collection[int] = (), seed: int = 0) -> list[Question]:
        """The most telling images, a few seeming outliers to confirm, and random ones. None is among the `passed`."""
        taken = {*self.labels.rows.tolist(), *passed}
        rng = np.random.default_rng([seed, len(taken)])
        free = [row for row in rng.permutation(len(self.outliers)).tolist() if row not in taken]
        drawn = free[:_RANDOM]
        doubted = [row for row in free[_RANDOM:] if self.outliers[row]]
        if (self.labels.classes == NO_CLASS).sum() >= 2 * _MOST_OUTLIERS:
            doubted = doubted[:1]
        telling = (~self.outliers).nonzero()[most_telling(self.belief, ROUND + len(passed)), 0].tolist()
        chosen = [*doubted[:_MOST_OUTLIERS], *(row for row in telling if row not in taken and row not in drawn)]
        questions = [Question(row, int(self.guesses[row])) for row in chosen[: ROUND - _RANDOM]]
        by_class = sorted(questions, key=lambda each: int(self.guesses[each.row]))  # an odd one then stands out
        return by_class + [Question(row, None) for row in drawn]
