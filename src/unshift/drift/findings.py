"""All that one check found, for the result, its words and its page."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unshift.data.imageset import ImageSet
from unshift.drift.advice import Step, choose_step
from unshift.drift.assessment import Assessment
from unshift.drift.changes import Changes
from unshift.drift.comparison import Comparison, ticks
from unshift.drift.correction import correction_helps
from unshift.drift.fixes import Fix
from unshift.drift.reference import Reference
from unshift.evidence.accuracy import Accuracy
from unshift.evidence.duplicates import find_groups, guessed_variances
from unshift.evidence.scan import Scan
from unshift.models.model import Model


class Share(NamedTuple):
    """How often the model answers with one class."""

    name: str
    images: float
    reference: float | None


@dataclass(frozen=True)
class Findings:
    model: Model  # the plain one
    had_calibration: bool
    images: ImageSet
    sample: Scan
    reference: Reference | None
    comparison: Comparison | None
    changes: Changes
    fix: Fix | None
    assessment: Assessment | None  # None for several labels an image

    @property
    def drifted(self) -> bool | None:
        return None if self.comparison is None else self.comparison.drifted

    @property
    def accuracy(self) -> Accuracy | None:
        return None if self.assessment is None else self.assessment.accuracy

    @cached_property
    def distinct(self) -> int:
        """The sample's images, with near-duplicates as one."""
        groups = self.comparison.groups if self.comparison else find_groups(self.sample, guessed_variances(self.sample))
        return int(groups.max()) + 1

    @property
    def class_names(self) -> list[str]:
        return self.model.classes or [str(index) for index in range(self.sample.logits.shape[1])]

    @cached_property
    def class_mix(self) -> list[Share]:
        """The classes that occur, the most changed or else the most common first."""
        now = ticks(self.sample, self.model.task).mean(0).tolist()
        then = self.reference.baseline.mix.tolist() if self.reference else [None] * len(now)
        shares = map(Share, self.class_names, now, then)
        occurring = (each for each in shares if each.images or each.reference)
        return sorted(occurring, key=lambda each: -abs(each.images - (each.reference or 0)))

    @cached_property
    def step(self) -> Step:
        reference = self.reference
        return choose_step(
            drifted=self.drifted,
            fix=self.fix,
            accuracy=self.accuracy,
            usual=reference.record.accuracy if reference else None,
            labelled=self.assessment.labelled if self.assessment else 0,
            classes=len(self.class_names),
            correction_helps=self._correction_helps,
            multilabel=self.model.task == "multilabel",
        )

    def _correction_helps(self) -> bool:
        """NP-C is tried only on what it is made for: the same content, through a worse camera."""
        if not (self.changes.degraded and self.reference):
            return False
        return correction_helps(self.model, self.reference, self.images, self.sample)

    def fired(self, test: str) -> bool:
        assert self.comparison is not None
        return self.comparison.passes(test) if test == "class_mix" else test in self.comparison.reasons
