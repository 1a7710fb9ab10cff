"""All that one check found, for the result, its words and its page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unshift.data.imageset import ImageSet
from unshift.drift.advice import Step, choose_step
from unshift.drift.assessment import Assessment
from unshift.drift.comparison import Comparison, ticks
from unshift.drift.correction import correction_helps
from unshift.drift.fixes import Fix
from unshift.drift.history import Run
from unshift.drift.part import Part
from unshift.drift.reference import Reference
from unshift.evidence.accuracy import Accuracy
from unshift.evidence.duplicates import find_groups, guessed_variances
from unshift.evidence.scan import Scan
from unshift.models.model import Model
from unshift.models.sealed import Sealed


class Share(NamedTuple):
    """How often the model answers with one class."""

    name: str
    images: float
    reference: float | None


def is_local(whole: Part, parts: Sequence[Part]) -> bool:
    """Whether drift is a matter of some subfolders, and not of the folder as a whole."""
    judged, drifted = [part for part in parts if part.drifted is not None], [part for part in parts if part.drifted]
    if not drifted or not whole.drifted:
        return bool(drifted)
    return len(parts) > 1 and (2 * len(drifted) <= len(judged) or any(part.changes.dead for part in drifted))


@dataclass(frozen=True)
class Findings:
    model: Model  # the plain one
    had_calibration: bool
    images: ImageSet
    sample: Scan
    reference: Reference | None
    comparison: Comparison | None
    whole: Part
    parts: Sequence[Part]  # its subfolders, judged or not
    history: Sequence[Run] | None  # with this run last
    fix: Fix | None
    assessment: Assessment | None  # None unless the model gives each image one class

    @property
    def drifted(self) -> bool | None:
        return True if self.drifted_parts else self.whole.drifted

    @cached_property
    def drifted_parts(self) -> list[Part]:
        """The dead ones first, and then the most changed."""
        drifted = (part for part in self.parts if part.drifted)
        return sorted(drifted, key=lambda part: (not part.changes.dead, -(part.signal.change if part.signal else 0)))

    @property
    def local(self) -> bool:
        return is_local(self.whole, self.parts)

    @property
    def focus(self) -> Part:
        """What the verdict is about, first of all."""
        return self.drifted_parts[0] if self.local else self.whole

    @property
    def accuracy(self) -> Accuracy | None:
        return None if self.assessment is None else self.assessment.accuracy

    @property
    def outliers(self) -> list[int]:
        return self.assessment.outliers if self.assessment else []

    @property
    def unknown_group(self) -> list[int]:
        return self.assessment.unknown_group if self.assessment else []

    def shown_file(self, index: int) -> str:
        """Several folders may share no more than the root, so a path starts at its own folder's name."""
        file = self.images.file(index)
        part = next((part for part in self.parts if part.folder and file.startswith(part.folder)), None)
        return f"{part.name}/{file.removeprefix(part.folder)}" if part else file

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
        reference, focus = self.reference, self.focus
        if focus.drifted and focus.changes.dead:
            return Step("fix-input", f"Repair the camera{f' of {focus.name}' * self.local}. Then check again.")
        if self.local:
            reason = f"Check {focus.name} on its own, for its accuracy and what would help it."
            return Step("check-subfolder", reason, folder=os.path.join(self.images.root or "", focus.folder))
        if reference and self.drifted is None and not (self.assessment and self.assessment.labelled):
            return Step("more-images", "See that the camera is live, and check again with images of more scenes.")
        if self.model.task == "none" and self.drifted and not self.fix:
            return Step("review", "Look at the most changed images, and measure the model on some like them.")
        step = choose_step(
            drifted=self.drifted,
            fix=self.fix,
            accuracy=self.accuracy,
            usual=reference.record.accuracy if reference else None,
            labelled=self.assessment.labelled if self.assessment else 0,
            classes=len(self.class_names),
            correction_helps=self._correction_helps,
            multilabel=self.model.task == "multilabel",
        )
        if isinstance(module := self.model.module, Sealed) and step.kind in ("adapt", "calibrate"):
            reason = (
                f"Run {step.kind} on the model's PyTorch weights and export it again; {module.kind} can only be run."
            )
            return Step("use-weights", reason)
        return step

    def _correction_helps(self) -> bool:
        """NP-C is tried only on what it is made for: the same content, through a worse camera."""
        if not (self.whole.changes.degraded and self.reference) or isinstance(self.model.module, Sealed):
            return False
        return correction_helps(self.model, self.reference, self.images, self.sample)

    def fired(self, test: str) -> bool:
        assert self.comparison is not None
        return self.comparison.passes(test) if test == "class_mix" else test in self.comparison.reasons
